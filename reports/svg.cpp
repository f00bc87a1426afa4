#include "reports/svg.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "core/text.h"
#include "reports/markup.h"
#include "reports/wording.h"

namespace parity {
namespace svg {
namespace {

struct Point {
  double step = 0;
  double value = 0;

  friend bool operator==(const Point&, const Point&) = default;
};
using Series = std::vector<Point>;  // by ascending step

Series losses_in(const Curves& curves) {
  Series series;
  for (const auto& [step, value] : curves[Metric::loss])
    series.push_back({static_cast<double>(step), value});
  return series;
}

// What is drawn of a case.
struct Case {
  explicit Case(const CaseResult& one)
      : name(one.name),
        verdict(one.verdict()),
        loss(losses_in(one.curves)),
        reference_loss(losses_in(one.reference_curves)),
        loss_limit(losses_in(one.limits)) {}

  std::string name;
  Verdict verdict;
  Series loss;
  Series reference_loss;
  Series loss_limit;
};
using Cases = std::vector<Case>;

constexpr std::size_t kMostCases = 8;  // one for each colour
constexpr int kColumns = 160;          // a line keeps its lowest and highest point in each
constexpr double kLeft = 64;
constexpr double kRight = 704;
constexpr double kPanelHeight = 170;
constexpr double kLegendTop = 484;
constexpr double kLineHeight = 18;
constexpr double kLargest = 1e100;  // of the values that are told apart

// The picture brings its own background, since the page behind it may be of the other scheme.
constexpr std::string_view kStyle = R"(<style>
svg{font:12px system-ui,sans-serif;color:#1f2328}text{fill:currentColor}.paper{fill:#fff}
path,circle{fill:none;stroke:currentColor;stroke-width:1.5;stroke-linecap:round;stroke-linejoin:round}
.title{font-weight:600}.grid{stroke-width:1;opacity:.15}.reference{stroke-width:7;opacity:.25}
.band{fill:#2da44e;stroke:none;opacity:.14}.limit{stroke-width:1;stroke-dasharray:5 4}
.c0{color:#d55e00}.c1{color:#0072b2}.c2{color:#009e73}.c3{color:#b5498f}
.c4{color:#a67c00}.c5{color:#6f42c1}.c6{color:#1b9fc4}.c7{color:#7a5c46}
@media(prefers-color-scheme:dark){svg{color:#e6edf3}.paper{fill:#0d1117}
.c0{color:#ff8a4c}.c1{color:#58a6ff}.c2{color:#3fd0a0}.c3{color:#f08bc8}
.c4{color:#e3c341}.c5{color:#b392f0}.c6{color:#7ee0f5}.c7{color:#c9a98f}}
</style>
)";

struct Extent {
  double low = HUGE_VAL;
  double high = -HUGE_VAL;

  bool is_empty() const { return low > high; }
  double size() const { return high - low; }

  void include(double value) {
    if (!std::isfinite(value)) return;
    low = std::min(low, std::clamp(value, -kLargest, kLargest));
    high = std::max(high, std::clamp(value, -kLargest, kLargest));
  }

  void include(const Series& series) {
    for (const Point& point : series) include(point.value);
  }
};

struct Tick {
  double value;
  std::string label;
};

// Round numbers, at least `finest` apart.
std::vector<Tick> ticks_in(const Extent& extent, double finest) {
  const double rough = std::max(finest, extent.size() / 6);
  const double power = std::pow(10.0, std::floor(std::log10(rough)));
  double gap = 10 * power;
  for (const double factor : {5, 2, 1}) gap = factor * power >= rough ? factor * power : gap;
  std::vector<Tick> ticks;
  const double first = std::ceil(extent.low / gap);
  for (int i = 0; i < 8 && (first + i) * gap <= extent.high; ++i) {
    const double value = (first + i) * gap;
    ticks.push_back(
        {value, finest >= 1 ? fmt::format("{:.0f}", value) : fmt::format("{:g}", value)});
  }
  return ticks;
}

std::string text_at(double x, double y, std::string_view attributes, std::string_view xml) {
  return fmt::format("<text x=\"{:.0f}\" y=\"{:.0f}\"{}>{}</text>\n", x, y, attributes, xml);
}

std::string path(std::string_view style, std::string_view moves) {
  return moves.empty() ? "" : fmt::format("<path class=\"{}\" d=\"{}\"/>\n", style, moves);
}

// Values outside its extent lie on its edge.
struct Panel {
  double top;
  Extent steps;
  Extent values;

  double bottom() const { return top + kPanelHeight; }
  double along(double step) const {
    return std::clamp((step - steps.low) / steps.size(), 0.0, 1.0);
  }
  double x(double step) const { return kLeft + ((kRight - kLeft) * along(step)); }
  double y(double value) const {
    return bottom() - (kPanelHeight * std::clamp((value - values.low) / values.size(), 0.0, 1.0));
  }

  // NaN stands for a column with no value.
  Series thinned(const Series& series) const {
    const auto column = [&](const Point& p) { return static_cast<int>(along(p.step) * kColumns); };
    Series kept;
    for (auto point = series.begin(); point != series.end();) {
      Point lowest = *point;
      Point highest = *point;
      for (const int own = column(*point); point != series.end() && column(*point) == own;
           ++point) {
        if (std::isnan(lowest.value) || point->value < lowest.value) lowest = *point;
        if (std::isnan(highest.value) || point->value > highest.value) highest = *point;
      }
      kept.push_back(lowest.step < highest.step ? lowest : highest);
      if (lowest.step != highest.step)
        kept.push_back(lowest.step < highest.step ? highest : lowest);
    }
    return kept;
  }

  std::string line(const Series& series) const {
    std::string moves;
    bool joined = false;
    for (const auto& [step, value] : thinned(series)) {
      // A move of no length makes a lone point show.
      if (!std::isnan(value)) {
        moves += fmt::format("{}{:.0f} {:.1f}{}", joined ? "L" : "M", x(step), y(value),
                             joined ? "" : "h0");
      }
      joined = !std::isnan(value);
    }
    return moves;
  }

  std::string area_under(const Series& series) const {
    std::string moves = line(series);
    if (moves.empty()) return "";
    std::ranges::replace(moves, 'M', 'L');
    return fmt::format("M{:.0f} {}{}V{}Z", x(series.front().step), bottom(), moves, bottom());
  }

  std::string frame(std::string_view title, const std::vector<Tick>& ticks) const {
    std::string xml = text_at(kLeft, top - 12, R"( class="title")", title);
    std::string grid;
    for (const auto& [value, label] : ticks) {
      grid += fmt::format("M{} {:.1f}H{}", kLeft, y(value), kRight);
      xml += text_at(kLeft - 8, y(value) + 4, R"( text-anchor="end")", label);
    }
    for (const auto& [step, label] : ticks_in(steps, 1)) {
      grid += fmt::format("M{:.0f} {}V{}", x(step), top, bottom());
      xml += text_at(x(step), bottom() + 17, R"( text-anchor="middle")", label);
    }
    return xml + path("grid", grid);
  }
};

// The gravest verdicts, and among equals those that came closest to a limit.
Cases choose(std::vector<const CaseResult*> results) {
  const auto worst_share = [](const CaseResult* one) {
    const auto worst = one->judgement.worst_margin();
    return worst ? worst->measurement.share() : 0;
  };
  if (results.size() > kMostCases) {
    std::ranges::stable_sort(results, [&](const CaseResult* a, const CaseResult* b) {
      return a->verdict() != b->verdict() ? is_graver(a->verdict(), b->verdict())
                                          : worst_share(a) > worst_share(b);
    });
    results.resize(kMostCases);
  }
  Cases cases;
  for (const CaseResult* one : results) cases.emplace_back(*one);
  return cases;
}

bool is_first_with_its(const Series Case::* series, const Cases& cases, std::size_t index) {
  return std::none_of(cases.begin(), cases.begin() + static_cast<Index>(index),
                      [&](const Case& other) { return other.*series == cases[index].*series; });
}

Series finite_or_nan(Series series) {
  for (Point& point : series) point.value = std::isfinite(point.value) ? point.value : std::nan("");
  return series;
}

const Point* first_lost(const Series& series) {
  const auto lost = std::ranges::find_if(series, [](Point p) { return !std::isfinite(p.value); });
  return lost == series.end() ? nullptr : &*lost;
}

std::string cross_at(double x, double y, std::string_view style) {
  return path(style, fmt::format("M{:.0f} {:.0f}l8 8m0-8l-8 8", x - 4, y - 4));
}

std::string ring_at(double x, double y, std::string_view style) {
  return fmt::format("<circle class=\"{}\" cx=\"{:.0f}\" cy=\"{:.1f}\" r=\"5\"/>\n", style, x, y);
}

// A run that blows up leaves the picture, so as not to flatten the others.
Extent extent_of_losses(const Cases& cases) {
  Extent reference;
  Extent all;
  for (const Case& one : cases) {
    reference.include(one.reference_loss);
    all.include(one.reference_loss);
    all.include(one.loss);
  }
  if (all.is_empty()) return {0, 1};
  if (!reference.is_empty()) {
    const double reach = reference.size() + std::abs(reference.high);
    all = {std::max(all.low, reference.low - reach), std::min(all.high, reference.high + reach)};
  }
  const double margin = std::max({all.size() / 20, std::abs(all.high) / 1000, 1e-30});
  return {all.low - margin, all.high + margin};
}

std::string losses(const Cases& cases, const Extent& steps) {
  const Panel panel{32, steps, extent_of_losses(cases)};
  std::string xml = panel.frame("Loss at each step", ticks_in(panel.values, 0));
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (!is_first_with_its(&Case::reference_loss, cases, i)) continue;
    xml += path("reference", panel.line(finite_or_nan(cases[i].reference_loss)));
  }
  for (std::size_t i = cases.size(); i-- > 0;) {
    xml += path(fmt::format("loss c{}", i), panel.line(finite_or_nan(cases[i].loss)));
    const Point* lost = first_lost(cases[i].loss);
    if (lost == nullptr) continue;
    xml += cross_at(panel.x(lost->step), panel.top, fmt::format("lost c{}", i));
  }
  return xml;
}

const Point* point_at(const Series& series, double step) {
  const auto found = std::ranges::lower_bound(series, step, {}, &Point::step);
  return found != series.end() && found->step == step ? &*found : nullptr;
}

// A case's relative difference and its limit, both as powers of ten.
struct Difference {
  explicit Difference(const Case& one) : limit(one.loss_limit) {
    for (Point& point : limit) point.value = std::log10(point.value);
    for (const auto& [step, value] : one.loss) {
      const Point* reference = point_at(one.reference_loss, step);
      if (reference == nullptr) continue;
      const double gap = std::abs(value - reference->value);
      const double power = std::log10(gap == 0 ? 0 : gap / std::abs(reference->value));
      error.push_back({step, std::isfinite(value) ? power : std::nan("")});
      const Point* allowed = point_at(limit, step);
      if (!first_excess && allowed != nullptr && error.back().value > allowed->value) {
        first_excess = error.back();
      }
    }
  }

  Series error;
  Series limit;
  std::optional<Point> first_excess;
};

// The lowest line stands for no difference at all.
Extent extent_of(const std::vector<Difference>& differences) {
  Extent powers;
  for (const Difference& one : differences) {
    powers.include(one.error);
    powers.include(one.limit);
  }
  if (powers.is_empty()) return {-9, 0};
  return {std::floor(std::clamp(powers.low, -18.0, 2.0)) - 1,
          std::ceil(std::clamp(powers.high, -18.0, 2.0) + 0.2)};
}

std::string differences(const Cases& cases, const Extent& steps, std::string_view against) {
  std::vector<Difference> all;
  for (const Case& one : cases) all.emplace_back(one);
  const Panel panel{266, steps, extent_of(all)};
  std::vector<Tick> ticks{{panel.values.low, "0"}};
  for (const Tick& tick : ticks_in({panel.values.low + 1, panel.values.high}, 1)) {
    ticks.push_back({tick.value, tick.value == 0 ? "1" : "1e" + tick.label});
  }
  std::string xml =
      panel.frame(fmt::format("|loss − {0}| / |{0}|, on a log scale", against), ticks);
  const bool one_band = std::ranges::all_of(
      cases, [&](const Case& one) { return one.loss_limit == cases.front().loss_limit; });
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (!is_first_with_its(&Case::loss_limit, cases, i)) continue;
    xml += path("band", panel.area_under(all[i].limit));
    xml += path(one_band ? "limit" : fmt::format("limit c{}", i), panel.line(all[i].limit));
  }
  for (std::size_t i = cases.size(); i-- > 0;) {
    xml += path(fmt::format("difference c{}", i), panel.line(all[i].error));
    if (const auto excess = all[i].first_excess) {
      xml += ring_at(panel.x(excess->step), panel.y(excess->value), fmt::format("excess c{}", i));
    }
  }
  return xml;
}

std::string legend(const Cases& cases, std::size_t left_out, std::string_view against) {
  double y = kLegendTop;
  const auto stroke = [&](double x) { return fmt::format("M{} {}h18", x, y - 4); };
  const auto any = [&](bool (*holds)(const Case&)) { return std::ranges::any_of(cases, holds); };
  std::string xml = path("key reference", stroke(kLeft)) + text_at(kLeft + 28, y, "", against);
  if (any([](const Case& one) { return !one.loss_limit.empty(); })) {
    xml += path("key band", fmt::format("M190 {}h18v10h-18Z", y - 9)) +
           path("key limit", fmt::format("M190 {}h18", y - 9)) + text_at(216, y, "", "allowed");
  }
  if (any([](const Case& one) { return Difference(one).first_excess.has_value(); })) {
    xml += ring_at(310, y - 4, "key") + text_at(324, y, "", "first step over the limit");
  }
  if (any([](const Case& one) { return first_lost(one.loss) != nullptr; })) {
    xml += cross_at(520, y - 4, "key") + text_at(534, y, "", "first loss that is not finite");
  }
  for (std::size_t i = 0; i < cases.size(); ++i) {
    y += kLineHeight;
    xml += path(fmt::format("key c{}", i), stroke(kLeft));
    xml +=
        text_at(kLeft + 28, y, "",
                fmt::format("{}: {}", name_of(cases[i].verdict), markup::xml(cases[i].name, 80)));
  }
  if (left_out == 0) return xml;
  return xml + text_at(kLeft + 28, y + kLineHeight, "",
                       fmt::format("and {}, with no graver verdict, not drawn",
                                   counted(static_cast<Index>(left_out), "more case")));
}

std::string picture(const RunResult& result) {
  std::vector<const CaseResult*> with_curves = gravest_first(result);
  std::erase_if(with_curves,
                [](const CaseResult* one) { return one->curves[Metric::loss].empty(); });
  if (with_curves.empty()) return "";
  const Cases cases = choose(with_curves);
  Extent steps;
  for (const Case& one : cases) {
    for (const Point& point : one.loss) steps.include(point.step);
    for (const Point& point : one.reference_loss) steps.include(point.step);
  }
  if (steps.size() == 0) steps = {steps.low - 0.5, steps.high + 0.5};
  const std::size_t left_out = with_curves.size() - cases.size();
  const std::size_t legend_lines = cases.size() + (left_out > 0 ? 1 : 0);
  const std::string_view against = result.baseline ? "baseline" : "reference";
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="736" height="{0}" viewBox="0 0 736 {0}")"
      " role=\"img\">\n<title>The losses, and how far they differ from the {1}'s</title>\n{2}"
      "<rect class=\"paper\" width=\"736\" height=\"{0}\" rx=\"6\"/>\n{3}{4}{5}</svg>\n",
      kLegendTop + (kLineHeight * static_cast<double>(legend_lines + 1)), against, kStyle,
      losses(cases, steps), differences(cases, steps, against), legend(cases, left_out, against));
}

}  // namespace
}  // namespace svg

std::string to_svg(const RunResult& result) { return svg::picture(result); }

}  // namespace parity
