#include "comm/ddp/hooks/hook_registry.hpp"

#include <gtest/gtest.h>

#include <set>

namespace roundel::testing {
namespace {

TEST(HookRegistry, EachMethodHasItsOwnHookAndOnlyACastHalvesThePayload) {
  struct Method {
    protocol::Kind kind;
    Reduction reduction;
    Compression compression;
    std::size_t payload;
  };
  const HookRegistry hooks;
  std::set<const CommHook*> selected;
  for (const Method& method : {
           Method{protocol::Kind::bucket, Reduction::sum, Compression::none, 800},
           {protocol::Kind::bucket, Reduction::sum, Compression::float16, 400},
           {protocol::Kind::bucket, Reduction::adasum, Compression::none, 800},
           {protocol::Kind::bucket_scatter, Reduction::sum, Compression::none, 800},
           {protocol::Kind::bucket_scatter, Reduction::sum, Compression::bfloat16, 400},
           {protocol::Kind::bucket_gather, Reduction::sum, Compression::none, 800},
       }) {
    const CommHook& hook = *hooks.select(
        {.kind = method.kind, .reduction = method.reduction, .compression = method.compression});
    EXPECT_TRUE(selected.insert(&hook).second);
    EXPECT_EQ(hook.payload_bytes(800, {}), method.payload);
    EXPECT_TRUE(hook.state().empty());
  }
}

}  // namespace
}  // namespace roundel::testing
