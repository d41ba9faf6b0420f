#pragma once

#include "fastshard/dataset/field.hpp"
#include "fastshard/dataset/scenes.hpp"

namespace fastshard {

// Several arrays, seen as one whose channels are theirs in turn. A field is checked and planned against that
// one, so each option means what it would if they were stored together.
class Stack {
 public:
  struct Member {
    const Array* array;
    Shape row_shape;     // Of a patch, if there are patches.
    int channel_axis;    // In a segment's shape; -1 if it has none, and is one channel.
    std::int64_t first;  // Of the stack's channels.
    std::int64_t count;
    std::vector<OnGrid> on_grid;  // For each axis of its rows.
  };

  Stack(std::span<const Array* const> arrays, const Scenes& scenes, const std::string& label);
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;

  // Its segments have shapes, and no data. Its type holds the values of all members.
  const Array& array() const { return array_; }
  const RowAxes& axes() const { return axes_; }
  int channel_axis() const { return channel_axis_; }
  bool adds_axis() const { return adds_axis_; }  // No member has a C.
  // Its members lie differently on the grid. It has the grid's pixels, and each is resampled by itself.
  bool is_mixed() const { return is_mixed_; }
  const std::vector<Member>& members() const { return members_; }
  const Member& member_of(std::int64_t channel) const;
  // Where a member stores one of the stack's axes other than C.
  int axis_in(const Member& member, int axis) const;
  // Pairs of arrays become a pair for each of their channels.
  std::vector<VectorChannels> by_channel(const std::vector<VectorChannels>& vectors,
                                         const std::string& label) const;

 private:
  void describe_array();

  bool is_mixed_;
  std::vector<Member> members_;
  Array array_;
  RowAxes axes_;
  int channel_axis_ = 1;
  bool adds_axis_ = true;
};

}  // namespace fastshard
