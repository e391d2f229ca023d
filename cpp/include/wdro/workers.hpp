#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "wdro/types.hpp"

namespace wdro {

// A split of [0, size) that depends on the work alone. Partial sums are added in chunk order, so
// results are the same for any number of threads.
struct Chunks {
  Chunks(Index size, double cost_per_item, Index most = 64);
  Index begin(Index chunk) const { return size * chunk / count; }
  Index extent(Index chunk) const { return begin(chunk + 1) - begin(chunk); }

  Index size;
  Index count = 1;
};

// Threads that live for one call into the library, so none survives an error or meets a fork.
class Workers {
 public:
  // `poll` runs on the calling thread about 20 times a second, and may throw to stop the work.
  Workers(int threads, std::function<void()> poll);
  ~Workers() { dismiss(); }
  // Joins the threads. The next job starts new ones.
  void dismiss();

  // A call from within a task stays on that task's thread.
  void run(Index tasks, const std::function<void(Index)>& task);

  // Adds up part(begin, extent) over the chunks.
  template <class Part>
  auto sum(const Chunks& chunks, Part part) {
    std::vector<decltype(part(0, 0))> parts(chunks.count);
    run(chunks.count, [&](Index c) { parts[c] = part(chunks.begin(c), chunks.extent(c)); });
    for (Index c = 1; c < chunks.count; ++c) parts[0] += parts[c];
    return std::move(parts[0]);
  }

  template <class Part>
  void each(const Chunks& chunks, Part part) {
    run(chunks.count, [&](Index c) { part(chunks.begin(c), chunks.extent(c)); });
  }

 private:
  struct Job;
  void serve();
  void work_on(Job& job, bool is_caller);
  void poll_if_due();

  int threads_;
  std::function<void()> poll_;
  std::chrono::steady_clock::time_point last_poll_;
  std::vector<std::thread> helpers_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::shared_ptr<Job> job_;
  std::atomic<long> generation_{0};
  std::atomic<bool> is_busy_{false};
  bool closing_ = false;
};

}  // namespace wdro
