// Shows what is going on: bars that redraw on a terminal, plain lines anywhere else.
// Safe to use from many threads.
#pragma once

#include <chrono>
#include <cstdint>
#include <list>
#include <mutex>
#include <string>
#include <vector>

namespace gpuform::controller {

// Whether `fd` is a terminal that can move its cursor.
bool IsTerminal(int fd);

class Progress {
  struct Row;

 public:
  enum class Unit { kBytes, kHosts };

  // One row of the display, which is removed when this object is destroyed.
  class Task {
   public:
    Task(Progress& progress, std::string label, Unit unit = Unit::kBytes);
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;
    ~Task();

    // Sets the row's text, and clears its bar. Off a terminal, it prints a line.
    void SetStatus(const std::string& note);
    // Sets the row's bar.
    void Advance(uint64_t done, uint64_t total);

   private:
    Progress& progress_;
    std::list<Row>::iterator row_;
  };

  explicit Progress(int fd) : fd_(fd), terminal_(IsTerminal(fd)) {}

  // Prints a permanent line above the rows.
  void PrintLine(const std::string& line);
  // On a terminal, keeps these lines above the rows until the next call. Elsewhere it does nothing.
  void SetTable(std::vector<std::string> table);
  bool terminal() const { return terminal_; }

 private:
  struct Row {
    std::string label;
    Unit unit;
    std::string note;
    uint64_t done = 0;
    uint64_t total = 0;
  };
  // Prints `line`, if there is one, and the rows below it. The mutex must be held.
  void Draw(const std::string& line = "");

  const int fd_;
  const bool terminal_;
  std::mutex mutex_;
  std::vector<std::string> table_;
  std::list<Row> rows_;
  size_t rows_on_screen_ = 0;
  std::chrono::steady_clock::time_point drawn_at_;
};

}  // namespace gpuform::controller
