// The JSON formats of profiles and hardware descriptions, in seconds, bytes and FLOP.

#include <array>

#include "runtime/profile/hardware.h"
#include "runtime/profile/json_fields.h"
#include "runtime/profile/profile.h"

namespace stagecraft {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kProfileFormat = "stagecraft-profile";
constexpr const char* kHardwareFormat = "stagecraft-hardware";
constexpr int kVersion = 1;
constexpr std::array kPassNames = {"F", "B", "W"};

// The bounds keep every simulated time finite, and catch a rate given in GB/s or TFLOP/s.
double seconds(JsonFields& fields, const std::string& key) { return fields.number(key, 0, 1e6); }
double rate(JsonFields& fields, const std::string& key) { return fields.number(key, 1e4, 1e24); }

Connection read_connection(JsonFields& network, const std::string& key) {
  Connection connection;
  network.object(key, [&](JsonFields& fields) {
    connection = {seconds(fields, "latency"), rate(fields, "bandwidth")};
    if (fields.has("message_bandwidth")) {
      connection.message_bandwidth = rate(fields, "message_bandwidth");
    }
  });
  return connection;
}

Network read_network(JsonFields& file) {
  Network network;
  file.object("network", [&](JsonFields& fields) {
    network.within_node = read_connection(fields, "within_node");
    if (fields.has("ranks_per_node") || fields.has("between_nodes") ||
        fields.has("node_bandwidth")) {
      network.ranks_per_node = fields.whole("ranks_per_node", 1);
      network.between_nodes = read_connection(fields, "between_nodes");
    }
    if (fields.has("node_bandwidth")) network.node_bandwidth = rate(fields, "node_bandwidth");
    for (const auto& [key, cost] : {std::pair{"compute_per_message", &network.compute_per_message},
                                    std::pair{"compute_per_byte", &network.compute_per_byte}}) {
      if (fields.has(key)) *cost = seconds(fields, key);
    }
    const bool moved_by_cores = network.compute_per_message > 0 || network.compute_per_byte > 0;
    network.ordered_launches = fields.has("launches")
                                   ? fields.text("launches", {"ordered", "free"}) == "ordered"
                                   : !moved_by_cores;
  });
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

ProfileKey read_key(JsonFields& file) {
  ProfileKey subject;
  file.object("model", [&](JsonFields& model) {
    subject.config = {.blocks = model.whole("layers", 1),
                      .hidden = model.whole("hidden", 1),
                      .heads = model.whole("heads", 1),
                      .mlp_width = model.whole("inner", 1),
                      .vocab = model.whole("vocab", 1),
                      .tied = model.text("head", {"tied", "untied"}) == "tied"};
    if (model.has("family") && model.text("family", {"gpt2", "llama"}) == "llama") {
      subject.config.family = Family::llama;
      subject.config.given_kv_heads = model.whole("kv_heads", 1);
      subject.config.given_head_size = model.whole("head_size", 1);
    }
    subject.shape = {.samples = model.whole("microbatch_size", 1), .seq = model.whole("seq", 1)};
  });
  subject.shape.dtype = file.text("dtype", {"bf16", "fp32"}) == "bf16" ? DType::bf16 : DType::fp32;
  subject.device = file.text("device");
  subject.threads = file.has("threads") ? file.whole("threads", 1) : 0;
  return subject;
}

void read_measurements(JsonFields& file, Profile& profile) {
  Timings& timings = profile.timings;
  file.object("layers", [&](JsonFields& layers) {
    for (std::size_t kind = 0; kind < kLayerKindNames.size(); ++kind) {
      layers.object(std::string(kLayerKindNames[kind]), [&](JsonFields& passes) {
        for (int pass = 0; pass < 3; ++pass) {
          timings.layers[kind][pass] = seconds(passes, kPassNames[pass]);
        }
      });
    }
  });
  file.object("optimizer", [&](JsonFields& costs) {
    timings.optimizer = {seconds(costs, "clear"), seconds(costs, "reduce"),
                         seconds(costs, "update")};
  });
  if (profile.ranks > 1 || file.has("network")) timings.network = read_network(file);
  file.object("rates", [&](JsonFields& rates) {
    const auto measured = [&](const char* key) { return rates.number(key, 0, 1e24); };
    profile.rates = {measured("product"), measured("copy"), measured("upload"),
                     measured("download")};
  });
}

}  // namespace

std::string profile_json(const Profile& profile) {
  const auto& [config, shape, device, threads] = profile.key;
  Json json = {{"format", kProfileFormat},
               {"version", kVersion},
               {"model",
                {{"layers", config.blocks},
                 {"hidden", config.hidden},
                 {"heads", config.heads},
                 {"inner", config.mlp_width},
                 {"vocab", config.vocab},
                 {"head", config.tied ? "tied" : "untied"},
                 {"seq", shape.seq},
                 {"microbatch_size", shape.samples}}},
               {"dtype", name_of(shape.dtype)},
               {"device", device}};
  if (config.is_llama()) {
    json["model"].update(Json{
        {"family", "llama"}, {"kv_heads", config.kv_heads()}, {"head_size", config.head_size()}});
  }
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
  Profile profile;
  JsonFields::read_file(path, kProfileFormat, kVersion, "make it again with `stagecraft profile`",
                        [&](JsonFields& file) {
                          profile.key = read_key(file);
                          profile.ranks = file.whole("ranks", 1);
                          read_measurements(file, profile);
                        });
  return profile;
}

Hardware read_hardware(const std::string& path) {
  Hardware hardware;
  const auto read = [&](JsonFields& file) {
    hardware = {.name = file.has("name") ? file.text("name") : path,
                .bf16_flops = rate(file, "bf16_flops"),
                .fp32_flops = rate(file, "fp32_flops"),
                .flop_efficiency = file.number("flop_efficiency", 1e-3, 1),
                .memory_bytes = rate(file, "memory_bytes"),
                .memory_bandwidth = rate(file, "memory_bandwidth"),
                .memory_efficiency = file.number("memory_efficiency", 1e-3, 1),
                .pass_latency = file.has("pass_latency") ? seconds(file, "pass_latency") : 0,
                .network = read_network(file)};
  };
  JsonFields::read_file(path, kHardwareFormat, kVersion,
                        "docs/evaluation.md lists the fields, in seconds, bytes and FLOP", read);
  return hardware;
}

}  // namespace stagecraft
