// One rank of a Gloo allreduce over the ibverbs transport: allreduce RANK SIZE DIRECTORY
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/barrier_all_to_all.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <iostream>
#include <string>
#include <vector>

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    const int rank = std::stoi(argv[1]), size = std::stoi(argv[2]), count = 1 << 20;
    auto device = gloo::transport::ibverbs::CreateDevice({"", 1, 0});
    gloo::rendezvous::FileStore store(argv[3]);
    auto context = std::make_shared<gloo::rendezvous::Context>(rank, size);
    context->connectFullMesh(store, device);

    std::vector<int> data(count);
    gloo::AllreduceRingChunked<int> allreduce(context, {data.data()}, count);
    gloo::BarrierAllToAll barrier(context);
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < count; i++)
            data[i] = i + rank + round;
        allreduce.run();
        for (int i = 0; i < count; i++) {
            if (data[i] != size * (i + round) + size * (size - 1) / 2) {
                std::cerr << "rank " << rank << ": element " << i << " is " << data[i] << "\n";
                return 1;
            }
        }
    }
    barrier.run();
    std::cout << "rank " << rank << " verified\n";
}
