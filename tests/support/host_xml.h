#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace stagecraft::test {

struct Package {
  std::vector<int> cores;
  std::string device;  // the PCI bus id of one that hangs on this package, or empty
};

// As hwloc writes a set: words of 32 bits, the highest first.
inline std::string hwloc_mask(const std::vector<int>& members) {
  std::vector<std::uint32_t> words(std::ranges::max(members) / 32 + 1);
  for (const int member : members) words[member / 32] |= 1U << member % 32;
  std::string text;
  for (const std::uint32_t word : words) text = fmt::format(",0x{:08x}{}", word, text);
  return text.substr(1);
}

// A host for HWLOC_XMLFILE, in which package i has NUMA node i. The stray device is on none.
inline std::string host_xml(const std::vector<Package>& packages, const std::string& stray = "") {
  const auto object = [](const char* type, int index, const std::vector<int>& cores,
                         const std::vector<int>& nodes, const std::string& inside) {
    return fmt::format(R"(<object type="{0}" os_index="{1}" cpuset="{2}" complete_cpuset="{2}")"
                       R"( nodeset="{3}" complete_nodeset="{3}">{4}</object>)",
                       type, index, hwloc_mask(cores), hwloc_mask(nodes), inside);
  };
  const auto device = [](const std::string& id) {
    return id.empty() ? id : fmt::format(R"(<object type="PCIDev" pci_busid="{}"/>)", id);
  };
  std::vector<int> all_cores;
  std::vector<int> all_nodes;
  std::string parts;
  for (const auto& [cores, id] : packages) {
    const int node = all_nodes.emplace_back(std::ssize(all_nodes));
    all_cores.insert(all_cores.end(), cores.begin(), cores.end());
    std::string inside = object("NUMANode", node, cores, {node}, "");
    for (const int core : cores) inside += object("PU", core, {core}, {node}, "");
    parts += object("Package", node, cores, {node}, inside + device(id));
  }
  return fmt::format("<?xml version=\"1.0\"?>\n<topology version=\"2.0\">{}</topology>\n",
                     object("Machine", 0, all_cores, all_nodes, parts + device(stray)));
}

}  // namespace stagecraft::test
