#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace parity {

using Seconds = std::chrono::duration<double>;

// A TCP socket over IPv4. What the system refuses is a std::system_error.
class Socket {
 public:
  // On a free port.
  static Socket listen(const std::string& address);

  // Empty if nobody answers there.
  static std::optional<Socket> connect(const std::string& host, int port);

  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket&& other) noexcept;
  ~Socket();

  // Empty if nobody is waiting.
  std::optional<Socket> accept() const;

  // False if the other end has gone, or has taken nothing for some seconds.
  bool send(std::string_view bytes) const;

  // Appends what has arrived, without waiting. False once the other end has gone.
  bool receive(std::string& bytes) const;

  int port() const;
  std::string own_address() const;
  std::string peer_address() const;

  // Returns when one of them has something to read or accept, or after `longest`.
  static void wait_for_any(std::span<const Socket* const> sockets, Seconds longest);

 private:
  explicit Socket(int descriptor);
  void tune_for_small_messages() const;

  int descriptor_;
};

inline constexpr const char* kLoopback = "127.0.0.1";
inline constexpr const char* kEveryAddress = "0.0.0.0";

inline bool is_loopback(const std::string& address) { return address.starts_with("127."); }

std::string host_name();

}  // namespace parity
