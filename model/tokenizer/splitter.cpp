#include "model/tokenizer/splitter.h"

namespace stagecraft::tokenizer {

Splitter::Splitter(const std::vector<SplitStep>& steps) {
  bool finds_words = false;
  bool all_known = true;
  bool adds_space = false;
  for (const SplitStep& step : steps) {
    const std::string& source = step.pattern;
    adds_space |= step.adds_space;
    if (source.empty() && !step.adds_space) continue;
    steps_.push_back({step, source.empty() ? std::nullopt : std::optional(Pattern(source))});
    const bool for_words = source == kGpt2Pattern || source == kLlama3Pattern;
    finds_words |= for_words;
    all_known &= for_words || source.empty() || source == kDigitPattern || source == kDigitsPattern;
  }
  if (!finds_words || !all_known) return;
  // In both word patterns, a run of letters or of digits always ends its word, a space can only
  // start a word or be part of other white space, and only white space looks ahead. So the text can
  // be cut after such a run, or before a space that follows a visible character. If a step adds a
  // leading space, only cuts before a space are safe, since any other piece would be given one.
  before_cut_.emplace(adds_space ? R"(\S(?= ))" : R"(\S(?= )|\p{L}(?=\P{L})|\p{N}(?=\P{N}))");
}

void Splitter::split(std::size_t index, std::string_view piece, const Visit& visit) const {
  if (piece.empty()) return;
  if (index == steps_.size()) return visit(piece);
  const auto& [settings, pattern] = steps_[index];
  std::string spaced;
  if (settings.adds_space && piece[0] != ' ') piece = spaced.append(" ").append(piece);
  std::size_t done = 0;
  while (pattern && done < piece.size()) {
    const std::optional<Pattern::Match> match = pattern->find(piece, done);
    if (!match) break;
    if (settings.keeps_gaps) split(index + 1, piece.substr(done, match->begin - done), visit);
    if (settings.keeps_matches)
      split(index + 1, piece.substr(match->begin, match->end - match->begin), visit);
    done = match->end;
  }
  if (settings.keeps_gaps) split(index + 1, piece.substr(done), visit);
}

std::optional<std::size_t> Splitter::next_cut(std::string_view text, std::size_t from) const {
  if (!before_cut_) return std::nullopt;
  const std::optional<Pattern::Match> match = before_cut_->find(text, from);
  return match ? std::optional(match->end) : std::nullopt;
}

}  // namespace stagecraft::tokenizer
