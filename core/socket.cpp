#include "core/socket.h"

#include <array>
#include <memory>
#include <system_error>

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

namespace parity {
namespace {

int checked(int result, const char* action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), action);
  return result;
}

template <class Value>
void set_option(int descriptor, int level, int option, Value value) {
  checked(setsockopt(descriptor, level, option, &value, sizeof value), "cannot set up a socket");
}

sockaddr_in end_of(int descriptor, decltype(getsockname)* query) {
  sockaddr_in end{};
  socklen_t size = sizeof end;
  checked(query(descriptor, reinterpret_cast<sockaddr*>(&end), &size), "a socket has no address");
  return end;
}

std::string address_of(const sockaddr_in& end) {
  std::array<char, INET_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET, &end.sin_addr, text.data(), text.size());
}

std::optional<sockaddr_in> resolve(const std::string& host, int port) {
  const addrinfo wanted{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found) != 0) return {};
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owned(found, freeaddrinfo);
  return *reinterpret_cast<const sockaddr_in*>(found->ai_addr);
}

}  // namespace

Socket::Socket(int descriptor) : descriptor_(checked(descriptor, "cannot open a socket")) {}

Socket& Socket::operator=(Socket&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

// Keep-alive notices a machine that has vanished without closing anything.
void Socket::tune_for_small_messages() const {
  set_option(descriptor_, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(descriptor_, SOL_SOCKET, SO_SNDTIMEO, timeval{.tv_sec = 10});
  set_option(descriptor_, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(descriptor_, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set_option(descriptor_, IPPROTO_TCP, TCP_KEEPINTVL, 10);
}

Socket Socket::listen(const std::string& address) {
  Socket listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const sockaddr_in end = resolve(address, 0).value();
  checked(bind(listener.descriptor_, reinterpret_cast<const sockaddr*>(&end), sizeof end),
          "cannot listen for the ranks");
  checked(::listen(listener.descriptor_, SOMAXCONN), "cannot listen for the ranks");
  return listener;
}

std::optional<Socket> Socket::connect(const std::string& host, int port) {
  const auto end = resolve(host, port);
  if (!end) return std::nullopt;
  Socket link(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  link.tune_for_small_messages();
  if (::connect(link.descriptor_, reinterpret_cast<const sockaddr*>(&*end), sizeof *end) != 0) {
    return std::nullopt;
  }
  return link;
}

std::optional<Socket> Socket::accept() const {
  const int descriptor = accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC);
  if (descriptor < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)) return {};
  Socket link(descriptor);
  link.tune_for_small_messages();
  return link;
}

bool Socket::send(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) bytes.remove_prefix(sent);
  }
  return true;
}

bool Socket::receive(std::string& bytes) const {
  std::array<char, 65536> piece;
  const ssize_t got = recv(descriptor_, piece.data(), piece.size(), MSG_DONTWAIT);
  if (got > 0) bytes.append(piece.data(), got);
  return got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR));
}

int Socket::port() const { return ntohs(end_of(descriptor_, getsockname).sin_port); }
std::string Socket::own_address() const { return address_of(end_of(descriptor_, getsockname)); }
std::string Socket::peer_address() const { return address_of(end_of(descriptor_, getpeername)); }

void Socket::wait_for_any(std::span<const Socket* const> sockets, Seconds longest) {
  std::vector<pollfd> watched;
  for (const Socket* one : sockets) watched.push_back({one->descriptor_, POLLIN});
  const int result = poll(watched.data(), watched.size(), static_cast<int>(1000 * longest.count()));
  if (errno != EINTR) checked(result, "cannot wait for a socket");
}

std::string host_name() {
  std::array<char, 256> name{};
  checked(gethostname(name.data(), name.size() - 1), "this machine has no name");
  return name.data();
}

}  // namespace parity
