// NVIDIA's real NCCL, as far as it answers without a GPU.
#include <nccl.h>

#include "tests/support.h"

namespace parity {
namespace {

TEST(Nccl, IsLoadedAtItsFirstCallAndRefusesAnAbsentCommunicator) {
  EXPECT_THAT(ncclGetErrorString(ncclInvalidArgument), testing::HasSubstr("invalid argument"));
  EXPECT_EQ(ncclGroupStart(), ncclSuccess);
  EXPECT_EQ(ncclCommAbort(nullptr), ncclSuccess);
  EXPECT_EQ(ncclGroupEnd(), ncclSuccess);

  ncclResult_t state = ncclSuccess;
  for (const ncclResult_t result : {
           ncclCommGetAsyncError(nullptr, &state),
           ncclAllReduce(nullptr, nullptr, 0, ncclFloat32, ncclSum, nullptr, nullptr),
           ncclReduceScatter(nullptr, nullptr, 0, ncclFloat32, ncclSum, nullptr, nullptr),
           ncclAllGather(nullptr, nullptr, 0, ncclFloat32, nullptr, nullptr),
           ncclSend(nullptr, 0, ncclFloat32, 0, nullptr, nullptr),
           ncclRecv(nullptr, 0, ncclFloat32, 0, nullptr, nullptr),
       }) {
    EXPECT_EQ(result, ncclInvalidArgument);
  }
}

}  // namespace
}  // namespace parity
