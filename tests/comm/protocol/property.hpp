// Runs RapidCheck properties inside GoogleTest. The seed is fixed, so every run tries the same
// cases, unless RC_PARAMS is set: RC_PARAMS="seed=7" tries others.
#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

namespace roundel::testing {

/// Tries `cases` inputs, and fails the test with a shrunk one. `name` also varies the seed.
template <class Property>
void check_property(const std::string& name, int cases, Property property) {
  setenv("RC_PARAMS", "seed=1", /*overwrite=*/0);
  rc::detail::TestParams params = rc::detail::configuration().testParams;
  params.maxSuccess = cases;
  for (const char letter : name) params.seed = params.seed * 131 + letter;
  const auto result =
      rc::detail::checkTestable(property, rc::detail::TestMetadata{name, name}, params);
  if (result.template is<rc::detail::SuccessResult>()) return;
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  ADD_FAILURE() << name << ": " << message.str();
}

/// Fails the current case of a property with the message of a GoogleTest check.
inline void require(const ::testing::AssertionResult& result) {
  if (!result) RC_FAIL(result.message());
}

/// Any of [low, high), from the first case on. It shrinks towards `low`.
template <class Integer>
rc::Gen<Integer> uniform(Integer low, Integer high) {
  return rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high));
}

/// Always `count`, but a failure shrinks it towards 1.
inline rc::Gen<int> exactly(int count) {
  return rc::gen::shrink(rc::gen::just(count),
                         [](int value) { return rc::shrink::towards(value, 1); });
}

/// Always `count` elements, but a failure shrinks the list as well as its elements.
template <class Element>
rc::Gen<std::vector<Element>> list_of(std::size_t count, rc::Gen<Element> element) {
  using List = std::vector<Element>;
  return rc::gen::shrink(rc::gen::container<List>(count, std::move(element)),
                         [](List list) { return rc::shrink::removeChunks(std::move(list)); });
}

}  // namespace roundel::testing
