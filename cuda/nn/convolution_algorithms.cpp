#include "convolution_algorithms.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "memory.hpp"

namespace roundel::nn::gpu {
namespace {

/// An algorithm that wants more is taken only if all do. Half of the free memory is left for
/// cuDNN's kernels, which are loaded at their first use, and for NCCL.
std::size_t workspace_limit(std::size_t held) {
  return std::max(held, std::min(std::size_t{512} << 20, (held + free_device_bytes()) / 2));
}

const char* name_of(cudnnMathType_t math) {
  if (math == CUDNN_FMA_MATH) return "FMA";
  return math == CUDNN_DEFAULT_MATH ? "default" : "tensor-core";
}

template <class Rating>
struct Family {
  using Algorithm = decltype(Rating::algo);

  const char* name;
  int count;
  /// Deterministic, and plain sums of products. They come last if the heuristics leave them out.
  std::vector<Algorithm> plain;
  /// The same, but adding its parts in any order.
  std::vector<Algorithm> plain_with_atomics = {};
};

/// Best first. For floats the default allows TF32. For 16 bits it would leave a V100's tensor cores
/// idle, so it comes second.
std::vector<cudnnMathType_t> math_types_for(const ProductRequest& request) {
  if (request.type != Precision::fp32) {
    return {CUDNN_TENSOR_OP_MATH, CUDNN_DEFAULT_MATH, CUDNN_FMA_MATH};
  }
  if (request.settings.tf32) return {CUDNN_DEFAULT_MATH, CUDNN_FMA_MATH};
  return {CUDNN_FMA_MATH};
}

/// Those of cuDNN's ratings that the settings admit, and then the plain algorithms.
template <class Rating>
std::vector<Rating> candidates(const ProductRequest& request, const Family<Rating>& family,
                               cudnnMathType_t math, std::vector<Rating> ratings) {
  const CudaSettings& settings = request.settings;
  const bool floats = request.type == Precision::fp32;
  auto plain = family.plain;
  if (!settings.deterministic) {
    plain.insert(plain.end(), family.plain_with_atomics.begin(), family.plain_with_atomics.end());
  }
  std::erase_if(ratings, [&](const Rating& rating) {
    return rating.status != CUDNN_STATUS_SUCCESS ||
           (settings.deterministic && rating.determinism != CUDNN_DETERMINISTIC) ||
           (floats && rating.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION) ||
           (!settings.tf32 && std::count(plain.begin(), plain.end(), rating.algo) == 0);
  });
  for (Rating& rating : ratings) {
    if (!floats || math == CUDNN_FMA_MATH) rating.mathType = math;
  }
  for (std::size_t index = 0; index < plain.size(); ++index) {
    Rating& rating = ratings.emplace_back();
    rating.algo = plain[index];
    rating.mathType = math;
    rating.determinism =
        index < family.plain.size() ? CUDNN_DETERMINISTIC : CUDNN_NON_DETERMINISTIC;
  }
  return ratings;
}

/// `rank` fills in cuDNN's ratings, best first, and `measure` gives an algorithm's workspace.
template <class Rating, class Rank, class Measure>
auto choose(const ProductRequest& request, const Family<Rating>& family, Rank rank,
            Measure measure) {
  Product<decltype(Rating::algo)> product(request.node, request.samples, request.type);
  const auto set_math = [&](cudnnMathType_t math) {
    check_cudnn(cudnnSetConvolutionMathType(product.convolution.get(), math),
                "cudnnSetConvolutionMathType");
  };
  const auto ratings_with = [&](cudnnMathType_t math) {
    set_math(math);
    std::vector<Rating> ratings(family.count);
    int returned = 0;
    const cudnnStatus_t status = rank(product, family.count, &returned, ratings.data());
    if (is_unsupported(status)) return std::vector<Rating>();
    check_cudnn(status, "ranking cuDNN's algorithms");
    ratings.resize(returned);
    return ratings;
  };

  const std::string subject = fmt::format(
      "the {} of layer {}, a convolution of {} x {} to {}", family.name, request.node.index,
      request.samples, describe(request.node.input), describe(request.node.output));
  const std::size_t limit = workspace_limit(request.workspace_bytes);
  std::optional<Rating> best;
  std::string refusal;
  std::string failure;
  for (const cudnnMathType_t math : math_types_for(request)) {
    for (Rating rating : candidates(request, family, math, ratings_with(math))) {
      const Choice choice{static_cast<int>(rating.algo), rating.mathType};
      set_math(choice.math);
      const cudnnStatus_t status = std::ranges::count(request.refused, choice) > 0
                                       ? CUDNN_STATUS_NOT_SUPPORTED
                                       : measure(product, rating.algo, &rating.memory);
      if (status != CUDNN_STATUS_SUCCESS) {
        const std::string reason = explain(status);
        (is_unsupported(status) ? refusal : failure) = reason;
        request.settings.log(fmt::format("{}: passing over cuDNN's algorithm {} with {} math: {}",
                                         subject, choice.algorithm, name_of(choice.math), reason));
        continue;
      }
      if (!best || rating.memory < best->memory) best = rating;
      if (rating.memory <= limit) break;
    }
    // A later math type may be much slower, so a large workspace is preferred if it fits at all.
    if (best && best->memory <= request.workspace_bytes + free_device_bytes()) break;
  }
  if (!best && !failure.empty()) {
    throw std::runtime_error(fmt::format("sizing a workspace for {} failed: {}", subject, failure));
  }
  if (!best) {
    const bool restricted = request.settings.deterministic && !family.plain_with_atomics.empty();
    throw std::runtime_error(fmt::format("cuDNN has no {}algorithm for {}: {}{}",
                                         restricted ? "deterministic " : "", subject, refusal,
                                         restricted ? ". --nondeterministic admits more" : ""));
  }
  set_math(best->mathType);
  product.algorithm = best->algo;
  product.math = best->mathType;
  product.workspace_bytes = best->memory;
  request.settings.log(
      fmt::format("{}: cuDNN's algorithm {}, {}, {} math, a workspace of {} (limit {})", subject,
                  static_cast<int>(best->algo),
                  best->determinism == CUDNN_DETERMINISTIC ? "deterministic" : "not deterministic",
                  name_of(best->mathType), in_mebibytes(best->memory), in_mebibytes(limit)));
  return product;
}

}  // namespace

Product<cudnnConvolutionFwdAlgo_t> choose_forward(const ProductRequest& request) {
  return choose<cudnnConvolutionFwdAlgoPerf_t>(
      request,
      {"output",
       CUDNN_CONVOLUTION_FWD_ALGO_COUNT,
       {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
        CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM}},
      [&](const ConvolutionDescriptors& of, auto... rest) {
        return cudnnGetConvolutionForwardAlgorithm_v7(request.handle, of.input.get(),
                                                      of.filter.get(), of.convolution.get(),
                                                      of.output.get(), rest...);
      },
      [&](const ConvolutionDescriptors& of, auto... rest) {
        return cudnnGetConvolutionForwardWorkspaceSize(request.handle, of.input.get(),
                                                       of.filter.get(), of.convolution.get(),
                                                       of.output.get(), rest...);
      });
}

Product<cudnnConvolutionBwdDataAlgo_t> choose_input_gradient(const ProductRequest& request) {
  return choose<cudnnConvolutionBwdDataAlgoPerf_t>(
      request,
      {"input gradient",
       CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT,
       {CUDNN_CONVOLUTION_BWD_DATA_ALGO_1},
       {CUDNN_CONVOLUTION_BWD_DATA_ALGO_0}},
      [&](const ConvolutionDescriptors& of, auto... rest) {
        return cudnnGetConvolutionBackwardDataAlgorithm_v7(request.handle, of.filter.get(),
                                                           of.output.get(), of.convolution.get(),
                                                           of.input.get(), rest...);
      },
      [&](const ConvolutionDescriptors& of, auto... rest) {
        return cudnnGetConvolutionBackwardDataWorkspaceSize(request.handle, of.filter.get(),
                                                            of.output.get(), of.convolution.get(),
                                                            of.input.get(), rest...);
      });
}

Product<cudnnConvolutionBwdFilterAlgo_t> choose_filter_gradient(const ProductRequest& request) {
  return choose<cudnnConvolutionBwdFilterAlgoPerf_t>(
      request,
      {"weight gradient",
       CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT,
       {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1},
       {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0}},
      [&](const ConvolutionDescriptors& of, auto... rest) {
        return cudnnGetConvolutionBackwardFilterAlgorithm_v7(request.handle, of.input.get(),
                                                             of.output.get(), of.convolution.get(),
                                                             of.filter.get(), rest...);
      },
      [&](const ConvolutionDescriptors& of, auto... rest) {
        return cudnnGetConvolutionBackwardFilterWorkspaceSize(request.handle, of.input.get(),
                                                              of.output.get(), of.convolution.get(),
                                                              of.filter.get(), rest...);
      });
}

}  // namespace roundel::nn::gpu
