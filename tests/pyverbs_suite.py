"""Runs the vendor-neutral part of rdma-core's tests, found in ./tests, and prints each outcome."""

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

    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{word}*" for word in sys.argv[1:]] or None
    modules = tests.__test_modules__
    modules = [module for module in modules if not module.__name__.split(".")[-1].startswith(VENDORS)]
    suite = unittest.TestSuite(map(loader.loadTestsFromModule, modules))
    result = unittest.TextTestRunner(resultclass=Result, verbosity=0).run(suite)
    sys.exit(not result.wasSuccessful())


main()
