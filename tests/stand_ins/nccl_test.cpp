#include "parallel/comm/nccl.h"

#include "tests/support.h"

namespace parity {
namespace {

// The stand-in keeps its messages in the folder that the id names.
class CudaNccl : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(id_folder); }

  std::unique_ptr<NcclTransport> connect_rank_0_of(int world) {
    const auto keep_id = [&](std::span<std::byte> id) {
      id_folder = reinterpret_cast<const char*>(id.data());
    };
    return connect_nccl(0, world, *device, keep_id, channel, Seconds(0.05));
  }

  std::unique_ptr<CudaDevice> device = open_cuda_device(0);
  NoSideChannel channel;
  Path id_folder;
};

TEST_F(CudaNccl, GivesUpOnAPeerThatNeverComes) {
  EXPECT_THAT([&] { connect_rank_0_of(2); }, testing::ThrowsMessage<std::runtime_error>(
                                                 "NCCL was aborted after 0.05 s in starting"));
}

}  // namespace
}  // namespace parity
