// Joins one lambda for each alternative of a variant into a visitor.
#pragma once

namespace roundel::nn {

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace roundel::nn
