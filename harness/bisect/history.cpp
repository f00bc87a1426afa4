#include "harness/bisect/history.h"

#include <algorithm>
#include <sstream>

#include <fmt/format.h>

#include "core/text.h"
#include "harness/bisect/git.h"
#include "harness/bisect/shrink.h"
#include "harness/candidates/recorded_run.h"

namespace parity {
namespace {

Path worktree_in(const Path& scratch) { return scratch / "worktree"; }

std::string commit_named(const Git& git, std::string_view option, const std::string& revision) {
  const auto hash =
      git.spec({"rev-parse", "--quiet", "--verify", "--end-of-options", revision + "^{commit}"});
  if (hash) return *hash;
  throw InputError({fmt::format("{} {}", option, revision), "this repository has no such commit",
                    "name a commit, a branch or a tag"});
}

// The scenario's text stays, and its place moves. One from outside moves to the worktree's root.
// A trainer's folder in the repository moves too, even if it was given by its absolute path.
ScenarioSource moved_into(const Path& worktree, const Path& root, const Scenario& scenario) {
  const auto moved = [&](const Path& folder) -> std::optional<Path> {
    const Path within = std::filesystem::relative(folder, root);
    if (*within.begin() == "..") return std::nullopt;
    return (worktree / within).lexically_normal();
  };
  ScenarioSource source = scenario.source;
  const Path path = std::filesystem::absolute(source.path);
  source.path = moved(path.parent_path()).value_or(worktree) / path.filename();
  if (const auto folder = scenario.trainer ? moved(scenario.trainer->folder) : std::nullopt)
    source.overrides.sets.push_back("trainer.folder=" + to_toml({.value = folder->string()}));
  return checking_every_step(std::move(source));
}

class Bisection {
 public:
  Bisection(CommitTester& tester, Selection selection, Progress& progress, const Path& scratch)
      : tester_(tester),
        selection_(std::move(selection)),
        progress_(progress),
        scratch_(scratch),
        git_(worktree_in(scratch), scratch / "git.log") {}

  // The bad commit narrows the cases to one, so it goes first, unless the good one sets the bits.
  void run(const std::string& good, const std::string& bad, bool has_exact_case) {
    const auto require_good = [&] {
      require(good, "--good", "good", "name an earlier commit, at which the case passes");
    };
    if (has_exact_case) require_good();
    require(bad, "--bad", "bad", "name a commit at which a case fails");
    if (!has_exact_case) require_good();
    git_.run({"bisect", "start", "--no-checkout", bad, good, "--"});
    while (true) {
      const std::string next = git_.run({"rev-parse", "BISECT_HEAD"});
      if (std::ranges::count(history.tried, next, &History::Commit::hash) > 0) break;
      const std::string outcome = test(next).outcome;
      // It also fails where it has no more to try.
      if (!git_.spec({"bisect", outcome == "skipped" ? "skip" : outcome, next})) break;
    }
    std::vector<std::string> listing{"rev-list", earliest_bad_};
    for (const History::Commit& commit : history.tried) {
      if (commit.outcome == "good") listing.push_back(fmt::format("^{}", commit.hash));
    }
    std::istringstream hashes(git_.run(listing));
    for (std::string hash; hashes >> hash;) history.candidates.push_back(hash);
  }

  History history;
  std::optional<CaseResult> failure;  // at the earliest bad commit so far

 private:
  void require(const std::string& hash, std::string_view option, std::string_view outcome,
               const char* remedy) {
    const History::Commit& commit = test(hash);
    if (commit.outcome == outcome) return;
    throw InputError(
        {std::string(option),
         fmt::format(
             "commit {:.12} {}", hash,
             commit.outcome == "good" ? "passes" : fmt::format("does not pass: {}", commit.reason)),
         commit.outcome == "skipped" ? "check --build; the worktree holds only what is committed, "
                                       "so give other files by absolute paths"
                                     : remedy});
  }

  const History::Commit& test(const std::string& hash) {
    git_.run({"checkout", "--quiet", "--force", "--detach", hash});
    // Python would take a file of the same size and second for the one that it has compiled.
    git_.run({"clean", "-xfq", "--", "*.pyc"});
    History::Commit& commit = history.tried.emplace_back(
        History::Commit{hash, git_.run({"log", "-1", "--format=%s"}), "skipped"});
    const ScratchFolder folder(scratch_ / "commit");
    try {
      classify(tester_.test(selection_, folder.path()), commit);
    } catch (const InputError& error) {
      commit.reason =
          fmt::format("{}: {}", to_string(error.problem().where), error.problem().cause);
    }
    progress_.say(printable(fmt::format("{:.12} {}: {}", hash, commit.subject, commit.outcome)));
    return commit;
  }

  // A breakdown is the symptom only if it is that of the commit that the user calls bad.
  void classify(CaseResult result, History::Commit& commit) {
    const Verdict verdict = result.verdict();
    commit.reason = verdict == Verdict::fail
                        ? result.judgement.findings().front().explanation.message
                        : result.reason().value_or("");
    if (verdict == Verdict::pass) commit.outcome = "good";
    if (!failure) seeks_breakdown_ = verdict == Verdict::error;
    if (verdict != Verdict::fail && (verdict != Verdict::error || !seeks_breakdown_)) return;

    commit.outcome = "bad";
    earliest_bad_ = commit.hash;
    selection_ = {{result.name}};
    if (result.traces) {
      std::filesystem::remove_all(scratch_ / "bad");
      std::filesystem::rename(*result.traces, scratch_ / "bad");
      result.traces = scratch_ / "bad";
    }
    failure = std::move(result);
  }

  CommitTester& tester_;
  Selection selection_;
  Progress& progress_;
  const Path& scratch_;
  Git git_;
  std::string earliest_bad_;
  bool seeks_breakdown_ = false;
};

void keep_traces(CaseResult& result, const Path& out) {
  const auto files = result.traces ? traces_in(*result.traces) : std::vector<Path>();
  result.traces.reset();
  for (const Path& file : files) {
    make_folder(result.traces.emplace(out / "cases" / result.name));
    std::filesystem::copy_file(file, *result.traces / file.filename(),
                               std::filesystem::copy_options::overwrite_existing);
  }
}

}  // namespace

RunResult bisect_history(const Scenario& scenario, const Selection& selection,
                         const Revisions& revisions, const Recipe& recipe, RunContext& context,
                         const Path& scratch) {
  const Chosen chosen = choose_cases({scenario}, selection).front();
  require_runnable(chosen.scenario, context);
  const Git checkout(".", scratch / "git.log");
  const Path root = checkout.run({"rev-parse", "--show-toplevel"});
  const std::string good = commit_named(checkout, "--good", revisions.good);
  const std::string bad = commit_named(checkout, "--bad", revisions.bad);
  if (checkout.spec({"merge-base", "--is-ancestor", bad, good})) {
    throw InputError({"--bad " + revisions.bad, "this commit does not come after --good",
                      "swap the two, or name a later one"});
  }
  checkout.run({"worktree", "add", "--quiet", "--detach", worktree_in(scratch), bad});

  CommitTester tester(moved_into(worktree_in(scratch), root, scenario), recipe,
                      worktree_in(scratch), context);
  Bisection bisection(tester, selection, context.progress, scratch);
  const std::vector<Case>& cases = chosen.scenario.cases;
  bisection.run(good, bad,
                std::ranges::any_of(cases, [](const Case& one) { return one.layout.exact; }));

  RunResult result{.cases = {bisection.failure.value()}, .history = bisection.history};
  CaseResult& failure = result.cases.front();
  failure.command = command_for(
      "run", scenario, *std::ranges::find(cases, failure.name, &Case::name), context.options);
  keep_traces(failure, context.options.out);
  if (const Index candidates = std::ssize(bisection.history.candidates); candidates != 1) {
    result.unanswered =
        candidates == 0
            ? "the case already fails where the two branches part, and --good has mended it"
            : fmt::format("commits that could not be tested leave {} that may be the first bad one",
                          candidates);
  }
  return result;
}

void remove_worktree(const Path& scratch) {
  std::error_code absent;
  if (!std::filesystem::exists(worktree_in(scratch), absent)) return;
  Git(".", scratch / "git.log")
      .spec({"worktree", "remove", "--force", "--force", worktree_in(scratch)});
}

}  // namespace parity
