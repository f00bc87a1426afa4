#include "reports/terminal.h"

#include <algorithm>
#include <sstream>

#include <fmt/format.h>

#include "core/text.h"

namespace parity {
namespace {

constexpr Index kFindingsShown = 3;

using Row = std::array<std::string, 6>;

std::string last_value(const Curve& curve) {
  return curve.empty() ? "-" : fmt::format("{:.6f}", curve.rbegin()->second);
}

std::string worst_share(const Judgement& judgement) {
  const auto worst = judgement.worst_margin();
  if (!worst) return "-";
  const double share = worst->measurement.share();
  return fmt::format("{} ({})", fmt::format(fmt::runtime(share < 100 ? "{:.2f}" : "{:.2g}"), share),
                     name_of(worst->measurement.rule));
}

Row row_of(const CaseResult& result) {
  return {printable(result.name),
          last_value(result.curves[Metric::loss]),
          last_value(result.curves[Metric::val_loss]),
          worst_share(result.judgement),
          result.skipped ? "-" : std::string(name_of(result.evidence)),
          std::string(name_of(result.verdict()))};
}

std::string aligned(const std::vector<Row>& rows) {
  std::array<std::size_t, std::tuple_size_v<Row>> widths{};
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) line += fmt::format("{:{}}  ", row[i], widths[i]);
    text.append(trimmed(line)).append("\n");
  }
  return text;
}

std::string table(const RunResult& result) {
  std::vector<Row> rows{
      {"case", "loss", "val_loss", "worst share of a limit", "evidence", "verdict"}};
  const Curves* reference = nullptr;
  for (const CaseResult& one : result.cases) {
    // Each scenario has its own reference.
    const Curves& curves = one.reference_curves;
    const Row row{
        result.baseline ? printable(*result.baseline) + " (baseline)" : "reference (fp64)",
        last_value(curves[Metric::loss]), last_value(curves[Metric::val_loss])};
    if (!curves[Metric::loss].empty() &&
        (reference == nullptr || last_value((*reference)[Metric::loss]) != row[1])) {
      reference = &curves;
      rows.push_back(row);
    }
    rows.push_back(row_of(one));
  }

  return aligned(rows);
}

std::string describe(const Finding& finding) {
  const auto& [message, ranks] = finding.explanation;
  const int step = finding.subject.step;
  return fmt::format("{}, {}{}: {}", step == 0 ? "before step 1" : fmt::format("step {}", step),
                     name_of(finding.subject.check),
                     ranks.empty() ? "" : ", " + describe_ranks(ranks), printable(message));
}

std::string details(const CaseResult& result) {
  const std::string name = printable(result.name);
  std::string text;
  if (const auto reason = result.reason()) {
    text = fmt::format("\n{}: {}: {}\n", name, name_of(result.verdict()), printable(*reason));
  } else if (result.verdict() == Verdict::fail) {
    text = fmt::format("\n{}: fail, earliest cause first\n", name);
    const std::vector<Finding>& findings = result.judgement.findings();
    const Index shown = std::min(kFindingsShown, std::ssize(findings));
    for (Index i = 0; i < shown; ++i) text += fmt::format("  {}\n", describe(findings[i]));
    const Index more = std::ssize(findings) - shown + result.judgement.findings_omitted();
    if (more > 0) text += fmt::format("  and {}\n", counted(more, "more finding"));
  }
  if (result.error && result.verdict() == Verdict::fail)
    text += fmt::format("  then: {}\n", printable(*result.error));
  std::istringstream output(result.output);
  for (std::string line; std::getline(output, line);)
    text += fmt::format("  | {}\n", printable(line));
  if (result.traces && !text.empty()) {
    text += fmt::format("  traces: {}\n", printable(result.traces->string()));
  }
  return text;
}

// Each note once, with the number of cases that it holds for.
std::string notes(const RunResult& result) {
  std::map<std::string, Index> counts;
  for (const CaseResult& one : result.cases) {
    const std::vector<std::string>& own = one.judgement.notes();
    for (const std::string& note : std::set(own.begin(), own.end())) ++counts[note];
    const Index steps = std::ssize(one.curves[Metric::loss]);
    if (one.verdict() == Verdict::pass && one.evidence == Evidence::tensors && !result.baseline &&
        std::distance(one.checked_steps.lower_bound(1), one.checked_steps.end()) < steps) {
      ++counts[fmt::format(
          "tensors were compared at steps {} of {}; check.steps = \"all\" compares all",
          fmt::join(one.checked_steps, ", "), steps)];
    }
  }
  std::string text = counts.empty() ? "" : "\n";
  for (const auto& [note, count] : counts) {
    const bool all = count == std::ssize(result.cases);
    text +=
        fmt::format("note{}: {}\n", all ? "" : " on " + counted(count, "case"), printable(note));
  }
  return text;
}

std::string summary(const RunResult& result) {
  using enum Verdict;
  std::vector<std::string> parts;
  for (const Verdict verdict : {pass, fail, inconclusive, error, skipped}) {
    const Index count = result.count(verdict);
    if (count > 0) parts.push_back(fmt::format("{} {}", count, name_of(verdict)));
  }
  return fmt::format("\nverdict: {} ({}: {})\n", name_of(result.verdict()),
                     counted(std::ssize(result.cases), "case"), fmt::join(parts, ", "));
}

}  // namespace

std::string progress_line(const CaseResult& result, Index finished, Index total) {
  return fmt::format("[{}/{}] {}: {} ({:.1f} s)", finished, total, printable(result.name),
                     name_of(result.verdict()), result.seconds);
}

std::string to_text(std::string_view format, const Curves& curves,
                    const std::vector<std::string>& notes) {
  std::map<int, Row> by_step;
  for (const Metric metric : kMetrics) {
    for (const auto& [step, value] : curves[metric]) {
      by_step.try_emplace(step, Row{std::to_string(step)})
          .first->second.at(1 + static_cast<int>(metric)) = fmt::format("{:.9g}", value);
    }
  }
  std::vector<Row> rows{{"step", "loss", "grad_norm", "val_loss"}};
  for (auto& [step, row] : by_step) rows.push_back(std::move(row));
  std::string text = fmt::format("{}\nread as: {}\n", aligned(rows), printable(format));
  for (const std::string& note : notes) text += fmt::format("note: {}\n", printable(note));
  return text;
}

std::string to_text(const RunResult& result) {
  std::string text = table(result);
  for (const CaseResult& one : result.cases) text += details(one);
  return text + notes(result) + summary(result);
}

}  // namespace parity
