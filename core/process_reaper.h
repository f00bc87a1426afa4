#pragma once

#include <functional>

namespace parity {

// Runs a command, and leaves none of its descendants behind, also those that start sessions of
// their own as torchrun's workers do. They are ended when the command ends, when this process gets
// SIGINT, SIGTERM or SIGHUP, and when its parent dies. This process then ends as the command did.
//
// It is the whole life of a process with one thread. `arguments` ends with a null pointer.
[[noreturn]] void run_and_reap(char** arguments);

// The same for a function, which runs in a copy of this process and gives its exit status.
// `clean_up` runs in this one, after the last descendant has ended. This process outlives its
// parent, and ignores the signals that it was started to ignore.
[[noreturn]] void run_and_reap(const std::function<int()>& work,
                               const std::function<void()>& clean_up);

}  // namespace parity
