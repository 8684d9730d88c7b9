#include "comm/process_group.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "comm/mpi_communicator.h"

namespace stagecraft {
namespace {

bool started_by_launcher() {
  constexpr std::array kMarks = {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"};
  return std::ranges::any_of(kMarks, [](const char* name) { return std::getenv(name) != nullptr; });
}

// An outcome on the wire is empty for success, or one of these and then the message.
constexpr char kBadInput = 'i';
constexpr char kOtherFailure = 'f';

}  // namespace

ProcessGroup ProcessGroup::world() {
  return started_by_launcher() ? ProcessGroup(std::make_unique<MpiCommunicator>()) : ProcessGroup();
}

// MPI allows this call on any thread, started or not.
std::string ProcessGroup::library_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string version = text.data();
  return version.substr(0, version.find_first_of(",\n"));
}

ProcessGroup::ProcessGroup() = default;
ProcessGroup::ProcessGroup(ProcessGroup&&) noexcept = default;
ProcessGroup& ProcessGroup::operator=(ProcessGroup&&) noexcept = default;
ProcessGroup::~ProcessGroup() = default;

ProcessGroup::ProcessGroup(std::unique_ptr<MpiCommunicator> communicator)
    : communicator_(std::move(communicator)),
      rank_(communicator_->rank()),
      size_(communicator_->size()) {}

ProcessGroup ProcessGroup::split(int colour) {
  if (size_ == 1) return {};
  return ProcessGroup(std::make_unique<MpiCommunicator>(*communicator_, colour));
}

std::vector<std::string> ProcessGroup::all_gather(const std::string& bytes) {
  if (size_ == 1) return {bytes};
  const int size = static_cast<int>(bytes.size());
  std::vector<int> sizes(size_);
  communicator_->collective([&](MPI_Comm ranks, MPI_Request* request) {
    MPI_Iallgather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, ranks, request);
  });

  std::vector<int> offsets(size_);
  std::exclusive_scan(sizes.begin(), sizes.end(), offsets.begin(), 0);
  std::string joined(offsets.back() + sizes.back(), '\0');
  communicator_->collective([&](MPI_Comm ranks, MPI_Request* request) {
    MPI_Iallgatherv(bytes.data(), size, MPI_BYTE, joined.data(), sizes.data(), offsets.data(),
                    MPI_BYTE, ranks, request);
  });

  std::vector<std::string> parts(size_);
  for (int rank = 0; rank < size_; ++rank) parts[rank] = joined.substr(offsets[rank], sizes[rank]);
  return parts;
}

std::string ProcessGroup::broadcast(const std::string& bytes, int root) {
  return all_gather(rank_ == root ? bytes : std::string())[root];
}

void ProcessGroup::barrier() {
  if (size_ > 1) communicator_->collective(MPI_Ibarrier);
}

void ProcessGroup::sleep_at_barrier() {
  if (size_ == 1) return;
  MpiThread::Requests requests;
  communicator_->thread().complete(requests, [&](MpiThread::Requests& posted) {
    MPI_Ibarrier(communicator_->handle(), &posted.emplace_back());
  });
}

bool ProcessGroup::any(bool condition) {
  if (size_ == 1) return condition;
  int found = condition ? 1 : 0;
  communicator_->collective([&](MPI_Comm ranks, MPI_Request* request) {
    MPI_Iallreduce(MPI_IN_PLACE, &found, 1, MPI_INT, MPI_LOR, ranks, request);
  });
  return found != 0;
}

void ProcessGroup::agree(const std::function<void()>& work) {
  std::string outcome;
  try {
    work();
  } catch (const AgreedFailure& error) {
    outcome = (error.bad_input() ? kBadInput : kOtherFailure) + std::string(error.what());
  } catch (const std::invalid_argument& error) {
    outcome = kBadInput + std::string(error.what());
  } catch (const std::exception& error) {
    outcome = kOtherFailure + std::string(error.what());
  }
  if (!any(!outcome.empty())) return;

  const std::vector<std::string> outcomes = all_gather(outcome);
  const auto first = std::ranges::find_if_not(outcomes, &std::string::empty);
  std::string message = first->substr(1);
  if (std::ranges::any_of(outcomes, &std::string::empty)) {
    message = fmt::format("on rank {}: {}", first - outcomes.begin(), message);
  }
  throw AgreedFailure(message, first->front() == kBadInput);
}

std::int64_t ProcessGroup::collective_edges() const {
  return communicator_ ? communicator_->collective_edges() : 0;
}

void ProcessGroup::abort(int exit_code) {
  // MPI may be what has hung.
  std::thread([exit_code] {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    std::_Exit(exit_code);
  }).detach();
  if (communicator_) {
    communicator_->thread().call([&] { MPI_Abort(communicator_->handle(), exit_code); });
  }
  std::_Exit(exit_code);
}

}  // namespace stagecraft
