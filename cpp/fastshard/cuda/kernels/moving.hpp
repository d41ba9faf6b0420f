// Gathers, crops, pads, flips and turns elements, and changes their values.
#pragma once

#include "fastshard/cuda/kernels/values.hpp"

namespace fastshard::cuda {

template <class Word>
struct alignas(Move::run * sizeof(Word)) Words {
  static bool can_be_at(const char* address) {
    return same_bits<std::uint64_t>(address) % sizeof(Words) == 0;
  }

  Word each[Move::run];
};

inline std::int64_t offset_along(const Move& task, const Walk& walk, std::uint32_t entry) {
  if (entry < walk.first || entry >= walk.end) return outside;
  if (walk.table == 0) return (entry - walk.first) * walk.from;
  return following<std::int64_t>(reinterpret_cast<const char*>(&task), walk.table)[entry];
}

// The elements of an item. `shown` has a bit for each that is not blank.
struct Run {
  static constexpr unsigned all = (1U << Move::run) - 1;

  void read(const Move& task, const Walk& walk, const char* from, std::uint32_t first) {
    std::int64_t offsets[Move::run];
    for (std::uint32_t i = 0; i < Move::run; ++i) {
      offsets[i] = offset_along(task, walk, first + i);
      shown |= offsets[i] != outside ? 1U << i : 0;
    }
    if (task.only_blanks) return;
    with_size(task.from_size, [&](auto word) {
      using Word = decltype(word);
      const bool dense = shown == all && walk.table == 0 && walk.from == sizeof word;
      if (dense && Words<Word>::can_be_at(from + offsets[0])) {
        const Words<Word> words = *reinterpret_cast<const Words<Word>*>(from + offsets[0]);
        for (std::uint32_t i = 0; i < Move::run; ++i) elements.bits[i] = words.each[i];
        return;
      }
      for (std::uint32_t i = 0; i < Move::run; ++i)
        elements.bits[i] = (shown >> i & 1) != 0 ? *reinterpret_cast<const Word*>(from + offsets[i]) : 0;
    });
  }

  void change(const Move& task, const Op* op) {
    for (int done = 0;; ++done, op = op_after(*op)) {
      for (std::uint32_t i = 0; i < Move::run; ++i)
        elements.bits[i] =
            done == task.ops_before_blank && (shown >> i & 1) == 0 ? task.blank : elements.bits[i];
      if (op == nullptr) return;
      apply(*op, elements);
    }
  }

  void write(int size, char* to, std::int64_t stride, unsigned written) const {
    with_size(size, [&](auto word) {
      using Word = decltype(word);
      Words<Word> words;
      for (std::uint32_t i = 0; i < Move::run; ++i) words.each[i] = static_cast<Word>(elements.bits[i]);
      if (written == all && stride == sizeof word && Words<Word>::can_be_at(to)) {
        *reinterpret_cast<Words<Word>*>(to) = words;
        return;
      }
      for (std::uint32_t i = 0; i < Move::run; ++i) {
        if ((written >> i & 1) != 0) *reinterpret_cast<Word*>(to + i * stride) = words.each[i];
      }
    });
  }

  Elements<Move::run> elements;
  unsigned shown;
};

inline void move(const Item& item) {
  const Move& task = item.task<Move>();
  const Walk* const walks = following<Walk>(&task);
  const Walk inner = walks[task.rank - 1];
  const std::uint32_t runs = (inner.extent + Move::run - 1) / Move::run;
  const std::uint32_t first = item.index % runs * Move::run;
  std::uint32_t rest = item.index / runs;
  std::uint32_t channel = 0;
  std::int64_t from = 0;
  std::int64_t to = first * inner.to;
  for (int axis = task.rank - 2; axis >= 0; --axis) {
    const Walk walk = walks[axis];
    const std::uint32_t entry = rest % walk.extent;
    const std::int64_t offset = offset_along(task, walk, entry);
    from = from == outside || offset == outside ? outside : from + offset;
    to += entry * walk.to;
    channel = axis == task.channel_walk ? entry : channel;
    rest /= walk.extent;
  }
  Run run{};
  for (std::uint32_t i = 0; i < Move::run; ++i)
    run.elements.channels[i] =
        task.channel_walk == task.rank - 1 ? least(first + i, inner.extent - 1) : channel;
  if (from != outside) run.read(task, inner, item.at<const char>(item.entry.from + from), first);
  run.change(task, first_op(item, task.values));
  const unsigned within = Run::all >> (Move::run - least(inner.extent - first, +Move::run));
  run.write(task.to_size, item.at<char>(item.entry.to + to), inner.to,
            task.only_blanks ? within & ~run.shown : within);
}

inline void find_tokens(const Item& item) {
  const Counting& task = item.task<Counting>();
  const auto* const tokens = item.at<const std::int64_t>(item.entry.from);
  const std::uint32_t first = item.index * Counting::stretch;
  std::uint32_t after = 0;
  for (std::uint32_t at = first; at < least(first + Counting::stretch, task.count); ++at)
    after = tokens[at] == task.token ? at + 1 : after;
  item.at<std::uint32_t>(item.entry.to)[item.index] = after;
}

inline void count_positions(const Item& item) {
  const Counting task = item.task<Counting>();
  auto* const tokens = item.at<std::int64_t>(item.entry.from);
  std::uint32_t after = 0;
  for (std::uint32_t earlier = item.index; earlier > 0 && after == 0;)
    after = item.at<const std::uint32_t>(item.entry.to)[--earlier];
  const std::uint32_t first = item.index * Counting::stretch;
  for (std::uint32_t at = first; at < least(first + Counting::stretch, task.count); ++at) {
    const bool ends = tokens[at] == task.token;
    tokens[at] = at - after;
    after = ends ? at + 1 : after;
  }
}

}  // namespace fastshard::cuda
