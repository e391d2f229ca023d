#include "wdro/workers.hpp"

#if defined(__linux__)
#include <pthread.h>
#include <sched.h>
#endif

namespace wdro {
namespace {

using Clock = std::chrono::steady_clock;

// Linux may queue a new thread behind its busy parent for ten milliseconds, which is as long as a
// whole fit. Barring the parent's core for an instant moves it to another.
void move_to_another_core([[maybe_unused]] std::thread& thread) {
#if defined(__linux__)
  cpu_set_t allowed;
  const int own = sched_getcpu();
  if (own < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(own, &others);
  pthread_setaffinity_np(thread.native_handle(), sizeof others, &others);
  pthread_setaffinity_np(thread.native_handle(), sizeof allowed, &allowed);
#endif
}

}  // namespace

Chunks::Chunks(Index size, double cost_per_item, Index most) : size(size) {
  // About ten microseconds of arithmetic: less is not worth handing to another thread.
  constexpr double kLeastCost = 40'000;
  constexpr Index kLeastItems = 32;
  const double cost = static_cast<double>(size) * cost_per_item;
  while (2 * count <= std::min(most, size / kLeastItems) && 2 * count * kLeastCost <= cost) {
    count *= 2;
  }
}

struct Workers::Job {
  const std::function<void(Index)>* task = nullptr;
  Index tasks = 0;
  std::atomic<Index> claimed{0};
  std::atomic<Index> finished{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error;
};

Workers::Workers(int threads, std::function<void()> poll)
    : threads_(threads), poll_(std::move(poll)), last_poll_(Clock::now()) {}

void Workers::dismiss() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
    ++generation_;
  }
  wake_.notify_all();
  for (auto& helper : helpers_) helper.join();
  helpers_.clear();
  job_.reset();
  generation_ = 0;
  closing_ = false;
}

void Workers::run(Index tasks, const std::function<void(Index)>& task) {
  if (tasks <= 1 || threads_ <= 1 || is_busy_) {
    for (Index i = 0; i < tasks; ++i) {
      if (!is_busy_) poll_if_due();
      task(i);
    }
    return;
  }
  while (length(helpers_) + 1 < std::min<Index>(threads_, tasks)) {
    move_to_another_core(helpers_.emplace_back([this] { serve(); }));
  }
  const auto job = std::make_shared<Job>();
  job->task = &task;
  job->tasks = tasks;
  {
    const std::lock_guard lock(mutex_);
    job_ = job;
    is_busy_ = true;
    ++generation_;
  }
  wake_.notify_all();
  work_on(*job, true);
  while (job->finished < tasks) std::this_thread::yield();
  is_busy_ = false;
  if (job->error) std::rethrow_exception(job->error);
}

void Workers::work_on(Job& job, bool is_caller) {
  for (Index i = job.claimed++; i < job.tasks; i = job.claimed++) {
    try {
      if (is_caller) poll_if_due();
      if (!job.failed) (*job.task)(i);
    } catch (...) {
      if (!job.failed.exchange(true)) job.error = std::current_exception();
    }
    ++job.finished;
  }
}

void Workers::serve() {
  for (long seen = 0;;) {
    // Jobs follow each other faster than a sleeping thread wakes, so spin briefly first.
    const auto deadline = Clock::now() + std::chrono::milliseconds(2);
    while (generation_ == seen && Clock::now() < deadline) std::this_thread::yield();
    std::shared_ptr<Job> job;
    {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&] { return generation_ != seen; });
      if (closing_) return;
      seen = generation_;
      job = job_;
    }
    work_on(*job, false);
  }
}

void Workers::poll_if_due() {
  if (!poll_ || Clock::now() - last_poll_ < std::chrono::milliseconds(50)) return;
  poll_();
  last_poll_ = Clock::now();
}

}  // namespace wdro
