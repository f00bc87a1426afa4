// What trainers print, amid anything else that a job prints.

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "trace/logs/readers.h"
#include "trace/logs/record.h"

namespace parity::logs {
namespace {

using Text = std::string_view;

enum class Dialect : std::uint8_t { none, torchtitan, megatron, llmc, plain, dicts };

void skip(Text& text, Text marks = " \t") {
  while (!text.empty() && marks.find(text.front()) != Text::npos) text.remove_prefix(1);
}

bool take(Text& text, Text word) {
  if (!text.starts_with(word)) return false;
  text.remove_prefix(word.size());
  return true;
}

std::optional<Text> after(Text text, Text word) {
  const std::size_t at = text.find(word);
  return at == Text::npos ? std::nullopt : std::optional(text.substr(at + word.size()));
}

std::optional<double> take_count(Text& text) {
  skip(text);
  if (text.empty() || !is_digit(text.front())) return std::nullopt;
  double count = 0;
  for (; !text.empty() && is_digit(text.front()); text.remove_prefix(1)) {
    count = 10 * count + (text.front() - '0');
  }
  return count;
}

// In lower case and without colour codes.
void clean(Text line, std::string& out) {
  out.clear();
  while (!line.empty()) {
    const std::size_t escape = std::min(line.find('\x1B'), line.size());
    out += line.substr(0, escape);
    line.remove_prefix(escape);
    if (take(line, "\x1B[")) {
      while (!line.empty() && line.front() >= '0' && line.front() <= '?') line.remove_prefix(1);
    }
    line = line.substr(line.empty() ? 0 : 1);
  }
  for (char& c : out) c = static_cast<char>(c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c);
}

// A launcher's mark: "[rank3]", "[default3]", Slurm's "3:" or Open MPI's "[1,3]".
Text rank_in(Text prefix) {
  skip(prefix);
  for (const Text mark : {"[rank", "[default"}) {
    const std::size_t at = prefix.rfind(mark);
    if (at == Text::npos) continue;
    const std::size_t end = std::min(prefix.find(']', at), prefix.size());
    Text rest = prefix;
    const bool after_slurm = take_count(rest) && rest.starts_with(": ") && at < 12;
    return after_slurm ? prefix.substr(0, end) : prefix.substr(at, end - at);
  }
  Text rest = prefix;
  const bool marked = take(rest, "[1,") ? take_count(rest) && rest.starts_with("]<")
                                        : take_count(rest) && rest.starts_with(": ");
  return marked ? prefix.substr(0, prefix.size() - rest.size()) : Text();
}

// What the word before "step" says of a loss; nothing for a test set's.
std::optional<Metric> metric_after(Text prefix) {
  Text words = prefix.substr(prefix.size() - std::min<std::size_t>(prefix.size(), 32));
  for (int seen = 0; seen < 2; ++seen) {  // "[eval] epoch 3 step 7"
    while (!words.empty() && !is_letter(words.back())) words.remove_suffix(1);
    std::size_t start = words.size();
    while (start > 0 && is_letter(words[start - 1])) --start;
    const Text word = words.substr(start);
    if (word == "val" || word.starts_with("valid") || word.starts_with("eval")) {
      return Metric::val_loss;
    }
    if (word == "test" || word == "testing" || word == "micro") return std::nullopt;
    if (word != "epoch" && word != "global" && word != "at") break;
    words = words.substr(0, start);
  }
  return Metric::loss;
}

bool tells_of_crash(Text line) {
  return contains(line, "traceback (most recent call last)") ||
         contains(line, "terminate called ") || contains(line, "segmentation fault") ||
         trimmed(line) == "killed";
}

// The length of a value in a dict, up to its comma or the closing brace.
std::size_t value_length(Text text) {
  int depth = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '\'' || c == '"') {
      at = text.find(c, at + 1);
      if (at == Text::npos) break;
    } else if (depth == 0 && (c == ',' || c == '}')) {
      return at;
    } else if (c == '(' || c == '[' || c == '{') {
      ++depth;
    } else if (c == ')' || c == ']' || c == '}') {
      --depth;
    }
  }
  return Text::npos;
}

class Console {
 public:
  explicit Console(Collector& collector)
      : collector_(collector), names_(collector), record_(collector, names_) {
    collector.log().format = "text";
  }

  void read(const Line& line) {
    clean(line.text, text_);
    const Text text = text_;
    origin_ = {line.number};
    ended_ = line.ended;
    const bool promising = contains(text, "loss") || !collector_.options().columns.empty();
    if (promising && (read_dicts(text) || read_megatron(text) || read_steps(text))) return;
    read_remark(text);
  }

  void finish() {
    origin_.rank = {};
    flush_validation(last_step_);
    if (dialect_ == Dialect::none && nccl_) {
      collector_.reject(0, "this is NCCL's debug output, which lists collectives and no loss",
                        "give the trainer's output, or its metrics");
    }
    if (collector_.count_of(Oddity::other_format) > entries_) {
      collector_.reject(0, "the file gives losses in two formats", "keep the lines of one");
    }
    if (dialect_ == Dialect::dicts) {
      names_.finish();
    } else if (!collector_.options().columns.empty()) {
      collector_.log().notes.emplace_back("--column has no effect on this format");
    }
  }

 private:
  // The first format met is the file's.
  bool speaks(Dialect dialect, Text format) {
    if (dialect_ == Dialect::none) {
      dialect_ = dialect;
      collector_.log().format = format;
    }
    if (dialect_ != dialect) collector_.count(Oddity::other_format, origin_.line);
    entries_ += dialect_ == dialect ? 1 : 0;
    return dialect_ == dialect;
  }

  void read_remark(Text line) {
    if (dialect_ == Dialect::none) nccl_ = nccl_ || contains(line, " nccl info ");
    if (contains(line, "training starts at step") || contains(line, "before the start of train")) {
      collector_.expect_restart(rank_in(line));
    }
    // Python also prints the tracebacks of errors that it ignores, as it does at its exit.
    if (tells_of_crash(line) && !ignores_error_) collector_.log().crash_line = origin_.line;
    ignores_error_ = contains(line, "exception ignored");
    if (take(line, "val loss ")) {  // llm.c's, whose step only the next line gives
      flush_validation(last_step_);
      validation_ = take_value(line);
    }
  }

  void flush_validation(double step) {
    if (validation_ && dialect_ == Dialect::llmc && step >= 0) {
      collector_.add(Metric::val_loss, step, *validation_, origin_);
    }
    validation_.reset();
  }

  // Nothing, and a note, where other output has torn the number.
  std::optional<Number> take_value(Text& text) {
    skip(text, " \t:=");
    std::optional<Number> number = take_number(text);
    if (number && text.size() > 1 && text[0] == ',' && is_digit(text[1])) {
      collector_.reject(origin_.line, "a number has a comma in it",
                        "give the log as the trainer printed it");
    }
    if (number && (text.empty() || contains(" \t|,;()]", text.substr(0, 1)))) {
      number->open = text.empty() && !ended_;
      return number;
    }
    collector_.count(Oddity::cut, origin_.line);
    return std::nullopt;
  }

  // "step: 3  loss: 2.5  grad_norm: 1.5", "step 3/9 | loss 2.5 (+0.1z)| norm 1.5", and the like.
  // Ranks that write at once may put several on a line.
  bool read_steps(Text line) {
    const Text word = contains(line, "step") && dialect_word_ != "iter" ? "step" : "iter";
    bool found = false;
    for (std::size_t at = line.find(word); at != Text::npos; at = line.find(word)) {
      const Text prefix = line.substr(0, at);
      line.remove_prefix(at + word.size());
      if (!prefix.empty() && is_letter(prefix.back())) continue;
      const Text entry = line.substr(0, line.find(word));
      if (!read_step(prefix, entry, entry.size() == line.size())) continue;
      found = true;
      dialect_word_ = word;
    }
    return found;
  }

  bool read_step(Text prefix, Text text, bool last) {
    take(text, "ation");
    const bool colon = take(text, ":");
    skip(text, " \t=");
    const std::optional<double> step = take_count(text);
    const bool of_total = take(text, "/") && take_count(text);
    skip(text, " \t:,]");
    const bool barred = take(text, "| ");
    std::optional<Metric> metric = metric_after(prefix);
    if (take(text, "val_") || take(text, "val ")) metric = Metric::val_loss;
    if (!take(text, "train_")) skip(text);
    if (!step || !metric || !take(text, "loss")) return false;
    Text value = text;
    skip(value, " \t:=");
    if (!value.empty() && !take_number(value)) return false;  // "loss scale"

    const bool llmc = !colon && of_total && barred && text.starts_with(' ');
    const Dialect dialect = colon ? Dialect::torchtitan : llmc ? Dialect::llmc : Dialect::plain;
    const bool titan = colon && (titan_ || contains(text, " memory: "));
    if (!speaks(dialect, llmc ? "llm.c console" : "plain console")) return true;
    if (titan && !titan_) collector_.log().format = "torchtitan console";
    titan_ = titan;
    origin_.rank = rank_in(prefix);
    flush_validation(*step - 1);
    last_step_ = *step;
    std::optional<Number> loss = take_value(text);
    if (!loss) return true;
    if (titan && text.empty() && (ended_ || !last) && loss->decimals < 4) {
      collector_.count(Oddity::cut, origin_.line);
      return true;
    }
    // Some versions sum the placeholder over ranks.
    if (titan && std::isfinite(loss->value) && loss->value < 0) loss->value = -1;
    if (collector_.add(*metric, *step, *loss, origin_) && metric == Metric::loss) {
      add_first(Metric::grad_norm, *step, text, {"grad_norm", "grad norm", "| norm", " gnorm"});
      if (!titan) add_first(Metric::val_loss, *step, text, {"val_loss", "val loss"});
    }
    return true;
  }

  void add_first(Metric metric, double step, Text text, std::initializer_list<Text> names) {
    for (const Text name : names) {
      const std::size_t at = text.find(name);
      if (at == Text::npos || (at > 0 && text[at - 1] == '_')) continue;
      text.remove_prefix(at + name.size());
      if (const auto number = take_value(text)) collector_.add(metric, step, *number, origin_);
      return;
    }
  }

  bool read_megatron(Text line) {
    constexpr Text kWord = "iteration ";
    const auto next_entry = [&](std::size_t from) {
      std::size_t at = line.find(kWord, from);
      for (; at != Text::npos; at = line.find(kWord, at + 1)) {
        if (Text rest = line.substr(at + kWord.size()); take_count(rest)) break;
      }
      return at;
    };
    bool found = false;
    for (std::size_t at = next_entry(0), end = 0; at != Text::npos; at = end) {
      end = next_entry(at + 1);
      Text text = line.substr(at, end - at).substr(kWord.size());
      const Text prefix = line.substr(0, at).substr(at - std::min<std::size_t>(at, 256));
      const double step = take_count(text).value_or(0);
      // Those "on test set" and "on validation set" close a run, and are of other data.
      const bool validation = prefix.ends_with("validation loss at ") && text.starts_with(" |");
      const bool training = text.starts_with('/') && (contains(text, "| consumed samples:") ||
                                                      contains(text, "| elapsed time per"));
      if (!validation && !training) continue;
      found = true;
      if (!speaks(Dialect::megatron, "Megatron console")) continue;
      collector_.log().interval_means = true;
      origin_.rank = rank_in(prefix);
      if (training) {
        read_iteration(step, text);
      } else if (const auto loss = field(text, {"| lm loss value:", "| lm_loss value:"})) {
        collector_.add(Metric::val_loss, step, *loss, origin_);
      }
    }
    return found;
  }

  // Only the bar after it shows that a number has kept its exponent.
  std::optional<Number> field(Text text, std::initializer_list<Text> names) {
    for (const Text name : names) {
      std::optional<Text> rest = after(text, name);
      if (!rest) continue;
      const std::optional<Number> number = take_value(*rest);
      if (!number || rest->starts_with(" |")) return number;
      collector_.count(Oddity::cut, origin_.line);
      break;
    }
    return std::nullopt;
  }

  void read_iteration(double step, Text text) {
    const auto counts = [&](Text name) {
      Text rest = after(text, name).value_or("");
      return take_count(rest).value_or(0) > 0;
    };
    std::optional<Number> loss = field(text, {"| lm loss:", "| lm_loss:", "| loss:"});
    if (counts("number of nan iterations:")) {  // its mean leaves them out
      collector_.count(Oddity::nan_interval, origin_.line);
      loss = Number{NAN};
    } else if (counts("number of skipped iterations:")) {
      collector_.count(Oddity::skipped_interval, origin_.line);
    }
    if (loss) collector_.add(Metric::loss, step, *loss, origin_);
    if (const auto norm = field(text, {"| grad norm:"})) {
      collector_.add(Metric::grad_norm, step, *norm, origin_);
    }
  }

  bool read_dicts(Text line) {
    bool found = false;
    for (std::size_t at = line.find('{'); at != Text::npos; at = line.find('{')) {
      const Text prefix = line.substr(0, at);
      line.remove_prefix(at + 1);
      found = read_dict(prefix, line) || found;
    }
    return found;
  }

  // A Python dict or a JSON object, which is taken off `text`.
  bool read_dict(Text prefix, Text& text) {
    record_.clear();
    std::optional<Number> epoch;
    bool closed = false;
    for (skip(text); !closed && (text.starts_with('\'') || text.starts_with('"')); skip(text)) {
      const Text name = text.substr(1, text.find(text[0], 1) - 1);
      text.remove_prefix(std::min(name.size() + 2, text.size()));
      skip(text, " :");
      const std::size_t length = value_length(text);
      Text value = trimmed(text.substr(0, length));
      if (length == Text::npos) {
        text = {};
        break;
      }
      closed = text[length] == '}';
      text.remove_prefix(length + 1);
      if (value.size() > 1 && (value[0] == '\'' || value[0] == '"')) {
        value = value.substr(1, value.size() - 2);
      }
      const Key& key = names_.key(name);
      if (name == "epoch") epoch = parse_number(value);
      // A dump of settings may name its loss function.
      if (!key.is_metric() || parse_number(value)) record_.set(key, value);
    }
    const bool has_value =
        record_.has(Role::loss) || record_.has(Role::val_loss) || record_.has(Role::grad_norm);
    if (!has_value || record_.has(Role::summary)) return false;
    origin_.rank = rank_in(prefix);
    if (!closed) {
      collector_.count(Oddity::cut, origin_.line);
      if (record_.has(Role::loss)) ++progress().entries;
    } else if (record_.has(Role::step)) {
      if (speaks(Dialect::dicts, "printed records")) record_.commit(origin_);
    } else if (!epoch) {
      collector_.count(Oddity::no_step, origin_.line);
    } else if (speaks(Dialect::dicts, "Hugging Face console")) {
      commit_entry(epoch->value);
    }
    return true;
  }

  struct Progress {
    double entries = 0;
    double epoch = 0;
  };

  Progress& progress() { return progress_[std::string(origin_.rank.substr(0, 32))]; }

  void commit_entry(double epoch) {
    Progress& rank = progress();
    if (record_.has(Role::loss)) {
      if (epoch < rank.epoch) {
        collector_.reject(origin_.line, "the epoch goes back, and these lines give no step",
                          "give the run's trainer_state.json, or keep the lines of one attempt");
      }
      rank = {rank.entries + 1, epoch};
    }
    collector_.log().interval_means = true;
    collector_.log().numbering = Numbering::entries;
    record_.commit(origin_, rank.entries + collector_.options().first_step.value_or(1) - 1);
  }

  Collector& collector_;
  Names names_;
  Record record_;
  std::string text_;
  Origin origin_;
  bool ended_ = true;

  Dialect dialect_ = Dialect::none;
  Text dialect_word_;
  std::int64_t entries_ = 0;
  bool titan_ = false;
  bool nccl_ = false;
  bool ignores_error_ = false;
  double last_step_ = -1;
  std::optional<Number> validation_;
  std::map<std::string, Progress> progress_;
};

}  // namespace

void read_console(TextSource& source, Collector& collector) {
  Console console(collector);
  while (const std::optional<Line> line = source.next_line()) console.read(*line);
  console.finish();
}

}  // namespace parity::logs
