"""pyverbs_suite.py PART PARTS

Runs a share of the vendor-neutral tests of rdma-core, found in ./tests, and prints each outcome.
"""

import sys
import unittest

sys.path[:0] = [".", "tests"]
from args_parser import parser

VENDORS = ("test_mlx5", "test_efa", "test_cuda")


def name(test):
    return ".".join(test.id().split(".")[-2:])


class Result(unittest.TextTestResult):
    def addSuccess(self, test):
        print("pass", name(test), flush=True)

    def addSkip(self, test, reason):
        print("skip", name(test), reason, flush=True)


def main():
    parser.parse_args()
    import tests

    part, parts = map(int, sys.argv[1:])
    modules = [
        module
        for module in tests.__test_modules__
        if not module.__name__.split(".")[-1].startswith(VENDORS)
    ]
    load = unittest.defaultTestLoader.loadTestsFromModule
    suite = unittest.TestSuite(map(load, modules[part::parts]))
    result = unittest.TextTestRunner(resultclass=Result, verbosity=0).run(suite)
    sys.exit(not result.wasSuccessful())


main()
