#include <atomic>
#include <set>

#include "core/scheduler.h"
#include "core/thread_pool.h"
#include "tests/support.h"

namespace parity {
namespace {

std::string interleaving(std::uint64_t seed) {
  std::string order;
  Scheduler scheduler(seed);
  for (const char name : {'a', 'b', 'c', 'd'}) {
    scheduler.spawn([&, name] {
      scheduler.enqueue(scheduler.make_queue(), [&, name] { order += name; });
      order += '.';
    });
  }
  EXPECT_EQ(scheduler.run(), Scheduler::Outcome::finished);
  return order;
}

TEST(Scheduler, RunsQueuedWorkLateInAnOrderThatItsSeedReplays) {
  std::set<std::string> orders;
  for (int seed = 0; seed < 20; ++seed) {
    EXPECT_EQ(interleaving(seed), interleaving(seed));
    EXPECT_THAT(interleaving(seed), testing::StartsWith("...."));
    orders.insert(interleaving(seed));
  }
  EXPECT_GT(orders.size(), 5);
}

TEST(Scheduler, FindsADeadlockAndUnwindsItsRanks) {
  const auto resource = std::make_shared<int>();
  Scheduler::Signal never;
  Scheduler scheduler(1);
  scheduler.spawn([&] {
    const std::vector held{resource};
    scheduler.block_until(never);
  });
  EXPECT_EQ(scheduler.run(), Scheduler::Outcome::deadlock);
  EXPECT_EQ(resource.use_count(), 1);
}

TEST(Scheduler, RethrowsWhatARankThrows) {
  Scheduler::Signal never;
  Scheduler scheduler(1);
  scheduler.spawn([&] { scheduler.block_until(never); });
  scheduler.spawn([] { throw std::range_error("from a rank"); });
  EXPECT_THROW(scheduler.run(), std::range_error);
}

TEST(ThreadPool, RunsEachIterationOfNestedLoopsOnce) {
  ThreadPool pool(4);
  std::vector<int> visits(400);
  pool.for_each(20, [&](Index i) { pool.for_each(20, [&](Index j) { ++visits[20 * i + j]; }); });
  EXPECT_THAT(visits, testing::Each(1));
}

TEST(ThreadPool, KeepsToItsLimitAndRethrows) {
  ThreadPool pool(4);
  std::atomic<int> running = 0;
  pool.for_each(200, 2, [&](Index /*i*/) {
    EXPECT_LE(++running, 2);
    std::this_thread::yield();
    --running;
  });
  EXPECT_THROW(pool.for_each(8, [](Index /*i*/) { throw std::range_error("x"); }),
               std::range_error);
}

}  // namespace
}  // namespace parity
