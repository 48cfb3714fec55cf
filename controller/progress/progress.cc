#include "controller/progress/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "common/file.h"
#include "common/text.h"

namespace gpuform::controller {
namespace {

constexpr size_t kBarWidth = 20;
constexpr std::chrono::milliseconds kRedrawInterval{80};

}  // namespace

bool IsTerminal(int fd) { return isatty(fd) == 1 && Environment("TERM") != "dumb"; }

Progress::Task::Task(Progress& progress, std::string label, Unit unit) : progress_(progress) {
  const std::lock_guard lock(progress_.mutex_);
  row_ = progress_.rows_.insert(progress_.rows_.end(), {std::move(label), unit});
}

Progress::Task::~Task() {
  const std::lock_guard lock(progress_.mutex_);
  progress_.rows_.erase(row_);
  progress_.Draw();
}

void Progress::Task::SetStatus(const std::string& note) {
  const std::lock_guard lock(progress_.mutex_);
  row_->note = note;
  row_->total = 0;
  progress_.Draw(progress_.terminal_ ? "" : Format("{}: {}", row_->label, note));
}

void Progress::Task::Advance(uint64_t done, uint64_t total) {
  const std::lock_guard lock(progress_.mutex_);
  const bool first = row_->total == 0 && total != 0;
  row_->done = std::min(done, total);
  row_->total = total;
  if (first || row_->unit == Unit::kHosts ||
      std::chrono::steady_clock::now() - progress_.drawn_at_ > kRedrawInterval) {
    progress_.Draw();
  }
}

void Progress::PrintLine(const std::string& line) {
  const std::lock_guard lock(mutex_);
  Draw(line);
}

void Progress::SetTable(std::vector<std::string> table) {
  const std::lock_guard lock(mutex_);
  if (!terminal_ || table == table_) return;
  table_ = std::move(table);
  Draw();
}

void Progress::Draw(const std::string& line) {
  // Move the cursor up over the rows of the last call, and erase them.
  std::string text = rows_on_screen_ > 0 ? Format("\x1b[{}F\x1b[J", rows_on_screen_) : "";
  if (!line.empty()) text += Printable(line) + "\n";
  rows_on_screen_ = 0;
  winsize window{};
  if (ioctl(fd_, TIOCGWINSZ, &window) != 0 || window.ws_col == 0) window = {24, 80};
  // A row that wraps or scrolls away could not be erased.
  const auto add = [&](const std::string& shown) {
    text += Printable(shown).substr(0, window.ws_col - 1) + "\n";
    ++rows_on_screen_;
  };
  for (const std::string& shown : table_) {
    if (rows_on_screen_ < window.ws_row * size_t{2} / 3) add(shown);
  }
  size_t label_width = 0;
  for (const Row& row : rows_) label_width = std::max(label_width, row.label.size());
  for (const Row& row : rows_) {
    if (!terminal_ || rows_on_screen_ + 2 > window.ws_row) break;
    if (row.total == 0 && row.note.empty()) continue;
    std::string shown = Format("{:{}}  ", row.label, label_width);
    if (row.total > 0) {
      shown += Format("[{:{}}] ", std::string(kBarWidth * row.done / row.total, '#'), kBarWidth);
      shown += row.unit == Unit::kBytes
                   ? Format("{} of {}  ", HumanBytes(row.done), HumanBytes(row.total))
                   : Format("{} of {}  ", row.done, row.total);
    }
    add(shown + row.note.substr(0, row.note.find('\n')));
  }
  drawn_at_ = std::chrono::steady_clock::now();
  WriteAll(fd_, text, "the terminal").IgnoreError();
}

}  // namespace gpuform::controller
