// Element-wise reduction on the host, with vector code chosen at run time. Sources are combined in
// the order given, so the result does not depend on the processor or on how a tensor is cut up.
#pragma once

#include <cstddef>
#include <span>

#include "runtime/elements.hpp"

namespace roundel {

/// Whether a buffer holds elements or partial results. Partial results are wider than 16-bit
/// floats, so that they round once, and wider than the integers being averaged, so that they do not
/// wrap.
enum class Form { element, partial };

std::size_t size_of(const ReduceRule& rule, Form form);

/// Writes the reduction of `sources` to every target. An average is divided only when it is written
/// as elements. A target may be one of the sources if the two forms are equal.
void reduce(const ReduceRule& rule, std::size_t count, std::span<const std::byte* const> sources,
            Form source_form, std::span<std::byte* const> targets, Form target_form);

}  // namespace roundel
