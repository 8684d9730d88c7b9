// The JSON formats of profiles and hardware descriptions, in seconds, bytes and FLOP.

#include <fmt/core.h>

#include <array>

#include "model/files/json_file.h"
#include "model/files/model_fields.h"
#include "runtime/profile/hardware.h"
#include "runtime/profile/profile.h"

namespace stagecraft {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kProfileFormat = "stagecraft-profile";
constexpr const char* kHardwareFormat = "stagecraft-hardware";
constexpr int kVersion = 1;
constexpr std::array kPassNames = {"F", "B", "W"};

// The bounds keep every simulated time finite, and catch a rate given in GB/s or TFLOP/s.
double seconds(const JsonField& field) { return field.number(0, 1e6); }
double rate(const JsonField& field) { return field.number(1e4, 1e24); }
double seconds_or_zero(const JsonField& field) { return field.given() ? seconds(field) : 0; }
int count(const JsonField& field) { return static_cast<int>(field.whole(1)); }

JsonField object(const JsonField& field) {
  if (!field.given()) field.refuse("an object");
  return field;
}

JsonField open_format(const std::string& path, const char* format, const char* remedy) {
  JsonField file = JsonField::read_file(path, remedy);
  file["format"].one_of({format});
  if (file["version"].json() != kVersion)
    file["version"].refuse(fmt::format("{} for this build", kVersion));
  return file;
}

Connection read_connection(const JsonField& link) {
  Connection connection{seconds(link["latency"]), rate(link["bandwidth"])};
  if (link["message_bandwidth"].given())
    connection.message_bandwidth = rate(link["message_bandwidth"]);
  return connection;
}

Network read_network(const JsonField& fields) {
  Network network;
  network.within_node = read_connection(object(fields["within_node"]));
  if (fields["ranks_per_node"].given() || fields["between_nodes"].given() ||
      fields["node_bandwidth"].given()) {
    network.ranks_per_node = count(fields["ranks_per_node"]);
    network.between_nodes = read_connection(object(fields["between_nodes"]));
  }
  if (fields["node_bandwidth"].given()) network.node_bandwidth = rate(fields["node_bandwidth"]);
  network.compute_per_message = seconds_or_zero(fields["compute_per_message"]);
  network.compute_per_byte = seconds_or_zero(fields["compute_per_byte"]);
  const bool moved_by_cores = network.compute_per_message > 0 || network.compute_per_byte > 0;
  const JsonField launches = fields["launches"];
  network.ordered_launches =
      launches.given() ? launches.one_of({"ordered", "free"}) == "ordered" : !moved_by_cores;
  return network;
}

Json json_of(const Network& network) {
  const auto connection = [](const Connection& link) {
    Json json = {{"latency", link.latency}, {"bandwidth", link.bandwidth}};
    if (link.message_bandwidth < kUnlimited) json["message_bandwidth"] = link.message_bandwidth;
    return json;
  };
  Json json = {{"within_node", connection(network.within_node)}};
  if (network.ranks_per_node != Network{}.ranks_per_node) {
    json["ranks_per_node"] = network.ranks_per_node;
    json["between_nodes"] = connection(network.between_nodes);
  }
  if (network.node_bandwidth < kUnlimited) json["node_bandwidth"] = network.node_bandwidth;
  json["compute_per_message"] = network.compute_per_message;
  json["compute_per_byte"] = network.compute_per_byte;
  json["launches"] = network.ordered_launches ? "ordered" : "free";
  return json;
}

ProfileKey read_key(const JsonField& file) {
  const JsonField model = object(file["model"]);
  const bool bf16 = file["dtype"].one_of({"bf16", "fp32"}) == "bf16";
  return {.config = read_model(model, ModelFormat::profile),
          .shape = {.samples = count(model["microbatch_size"]),
                    .seq = count(model["seq"]),
                    .dtype = bf16 ? DType::bf16 : DType::fp32},
          .device = file["device"].text(),
          .threads = file["threads"].given() ? count(file["threads"]) : 0};
}

Timings read_timings(const JsonField& file, int ranks) {
  Timings timings;
  for (std::size_t kind = 0; kind < kLayerKindNames.size(); ++kind) {
    const JsonField passes = object(file["layers"][kLayerKindNames[kind]]);
    for (int pass = 0; pass < 3; ++pass)
      timings.layers[kind][pass] = seconds(passes[kPassNames[pass]]);
  }
  const JsonField costs = file["optimizer"];
  timings.optimizer = {seconds(costs["clear"]), seconds(costs["reduce"]), seconds(costs["update"])};
  if (ranks > 1 || file["network"].given()) timings.network = read_network(object(file["network"]));
  return timings;
}

}  // namespace

std::string profile_json(const Profile& profile) {
  const auto& [config, shape, device, threads] = profile.key;
  Json json = {{"format", kProfileFormat},
               {"version", kVersion},
               {"model", model_json(config, ModelFormat::profile)},
               {"dtype", name_of(shape.dtype)},
               {"device", device}};
  json["model"].update(Json{{"seq", shape.seq}, {"microbatch_size", shape.samples}});
  if (threads > 0) json["threads"] = threads;
  json["ranks"] = profile.ranks;

  const auto& [layers, optimizer, network] = profile.timings;
  for (std::size_t kind = 0; kind < kLayerKindNames.size(); ++kind) {
    for (int pass = 0; pass < 3; ++pass) {
      json["layers"][std::string(kLayerKindNames[kind])][kPassNames[pass]] = layers[kind][pass];
    }
  }
  json["optimizer"] = {
      {"clear", optimizer.clear}, {"reduce", optimizer.reduce}, {"update", optimizer.update}};
  if (network != Network{}) json["network"] = json_of(network);
  json["rates"] = {{"product", profile.rates.product_flops},
                   {"copy", profile.rates.copy_bytes},
                   {"upload", profile.rates.upload_bytes},
                   {"download", profile.rates.download_bytes}};
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

Profile read_profile(const std::string& path) {
  const JsonField file =
      open_format(path, kProfileFormat, "make it again with `stagecraft profile`");
  Profile profile{.key = read_key(file), .ranks = count(file["ranks"])};
  profile.timings = read_timings(file, profile.ranks);
  const auto measured = [&](const char* key) { return file["rates"][key].number(0, 1e24); };
  profile.rates = {measured("product"), measured("copy"), measured("upload"), measured("download")};
  file.refuse_unknown_members();
  return profile;
}

Hardware read_hardware(const std::string& path) {
  const JsonField file = open_format(
      path, kHardwareFormat, "docs/evaluation.md lists the fields, in seconds, bytes and FLOP");
  Hardware hardware = {.name = file["name"].given() ? file["name"].text() : path,
                       .bf16_flops = rate(file["bf16_flops"]),
                       .fp32_flops = rate(file["fp32_flops"]),
                       .flop_efficiency = file["flop_efficiency"].number(1e-3, 1),
                       .memory_bytes = rate(file["memory_bytes"]),
                       .memory_bandwidth = rate(file["memory_bandwidth"]),
                       .memory_efficiency = file["memory_efficiency"].number(1e-3, 1),
                       .pass_latency = seconds_or_zero(file["pass_latency"]),
                       .network = read_network(object(file["network"]))};
  file.refuse_unknown_members();
  return hardware;
}

}  // namespace stagecraft
