// Matches classes by name: a data set's to a saved model's, and validation data's to training
// data's. Names that differ only in how their accents are encoded are the same name.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace roundel::train {

using ClassNames = std::vector<std::string>;

inline constexpr int unknown_class = -1;
inline constexpr int ambiguous_class = -2;

/// For each of `names`, its place in `known`, or one of the two negative values above. Two equal
/// lists match place by place, even if a name recurs in them.
std::vector<int> match_classes(const ClassNames& names, const ClassNames& known);

/// Turns `labels`, which index `names`, into indices of `known`. Throws InputError about `source`
/// for a class that has samples and that `owner`, whose classes are `known`, lacks.
void renumber_labels(std::vector<std::int32_t>& labels, const ClassNames& names,
                     const std::string& source, const ClassNames& known, const std::string& owner);

/// The first few names, for a message: "cat, dog and 8 more".
std::string list_classes(const ClassNames& names);

}  // namespace roundel::train
