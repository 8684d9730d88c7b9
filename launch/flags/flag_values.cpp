#include "launch/flags/flag_values.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <stdexcept>

namespace stagecraft {
namespace {

template <typename T>
concept Number = std::is_arithmetic_v<T> && !std::is_same_v<T, bool>;

class Reader {
 public:
  Reader(const Flags::Flag& flag, const std::vector<std::string>& words, const std::string& where)
      : flag_(flag), words_(words), where_(where) {}

  void operator()(bool* target) const {
    const std::string& word = only_word();
    if (word != "true" && word != "false" && word != "1" && word != "0") {
      refuse(word, "true or false");
    }
    *target = word == "true" || word == "1";
  }

  void operator()(std::string* target) const { *target = choice(only_word()); }

  void operator()(std::vector<std::string>* target) const {
    target->clear();
    for (const std::string& word : words_) target->push_back(choice(word));
  }

  template <Number T>
  void operator()(T* target) const {
    *target = number<T>(only_word());
  }

  template <Number T>
  void operator()(std::optional<T>* target) const {
    *target = number<T>(only_word());
  }

  template <Number T>
  void operator()(std::vector<T>* target) const {
    target->clear();
    for (const std::string& word : words_) {
      for (std::size_t start = 0; start <= word.size();) {
        const std::size_t end = std::min(word.find(',', start), word.size());
        target->push_back(number<T>(std::string_view(word).substr(start, end - start)));
        start = end + 1;
      }
    }
  }

 private:
  [[noreturn]] void refuse(std::string_view word, const std::string& rule) const {
    throw std::invalid_argument(fmt::format("{} is '{}', but must be {}", where_, word, rule));
  }

  const std::string& only_word() const {
    if (words_.size() != 1) refuse(fmt::format("{}", fmt::join(words_, ", ")), "a single value");
    return words_[0];
  }

  std::string choice(const std::string& word) const {
    if (!flag_.choices.empty() && std::ranges::count(flag_.choices, word) == 0) {
      refuse(word, fmt::format("one of {}", fmt::join(flag_.choices, ", ")));
    }
    return word;
  }

  template <Number T>
  T number(std::string_view word) const {
    std::string_view digits = word.substr(std::min(word.find_first_not_of(" +"), word.size()));
    digits = digits.substr(0, digits.find_last_not_of(' ') + 1);
    T value{};
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error == std::errc::result_out_of_range) {
      refuse(word, fmt::format("no larger in size than {}", std::numeric_limits<T>::max()));
    }
    if (error != std::errc() || end != digits.data() + digits.size() || !std::isfinite(value)) {
      refuse(word, std::is_integral_v<T> ? "a whole number" : "a finite number");
    }
    if (flag_.minimum && value < *flag_.minimum) {
      refuse(word, fmt::format("at least {}", *flag_.minimum));
    }
    if (flag_.maximum && value > *flag_.maximum) {
      refuse(word, fmt::format("at most {}", *flag_.maximum));
    }
    return value;
  }

  const Flags::Flag& flag_;
  const std::vector<std::string>& words_;
  const std::string& where_;
};

struct Placeholder {
  std::string operator()(bool* /*target*/) const { return ""; }
  std::string operator()(std::string* /*target*/) const { return "TEXT"; }
  std::string operator()(std::vector<std::string>* /*target*/) const { return "TEXT"; }
  template <Number T>
  std::string operator()(T* /*target*/) const {
    return std::is_integral_v<T> ? "N" : "X";
  }
  template <Number T>
  std::string operator()(std::optional<T>* /*target*/) const {
    return (*this)(static_cast<T*>(nullptr));
  }
  template <Number T>
  std::string operator()(std::vector<T>* /*target*/) const {
    return (*this)(static_cast<T*>(nullptr)) + ",...";
  }
};

struct Printer {
  template <typename T>
  std::string operator()(T* target) const {
    return fmt::format("{}", *target);
  }
  template <typename T>
  std::string operator()(std::optional<T>* target) const {
    return *target ? fmt::format("{}", **target) : "";
  }
  template <typename T>
  std::string operator()(std::vector<T>* target) const {
    return fmt::format("{}", fmt::join(*target, Number<T> ? "," : " "));
  }
};

}  // namespace

void assign(const Flags::Flag& flag, const std::vector<std::string>& words,
            const std::string& where) {
  std::visit(Reader(flag, words, where), flag.target);
}

std::string placeholder(const Flags::Flag& flag) {
  if (!flag.choices.empty()) return fmt::format("{}", fmt::join(flag.choices, "|"));
  return std::visit(Placeholder{}, flag.target);
}

std::string current_value(const Flags::Flag& flag) { return std::visit(Printer{}, flag.target); }

}  // namespace stagecraft
