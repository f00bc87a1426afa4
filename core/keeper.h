#pragma once

namespace parity {

// Runs a command, and leaves none of its descendants behind, also those that start sessions of
// their own as torchrun's workers do. They are ended when the command ends, when this process gets
// SIGINT, SIGTERM or SIGHUP, and when its parent dies. This process then ends as the command did.
//
// It is the whole life of a process with one thread. `arguments` ends with a null pointer.
[[noreturn]] void keep(char** arguments);

}  // namespace parity
