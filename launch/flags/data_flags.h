#pragma once

#include <string>

#include "launch/flags/flags.h"
#include "runtime/data/token_layout.h"

namespace stagecraft {

// For every command that reads token files.
inline Flags::Flag& declare_token_type(Flags& flags, std::string* type) {
  return flags
      .add("--token-type", type,
           "the type in token files with no header; by default uint16, for .bin")
      .one_of({kTokenTypes.begin(), kTokenTypes.end()});
}

}  // namespace stagecraft
