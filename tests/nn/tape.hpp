// Reverse-mode differentiation of doubles, so that the reference network needs no backward formula.
#pragma once

#include <cmath>
#include <cstddef>
#include <deque>
#include <functional>
#include <vector>

namespace roundel::testing {

class Tape;

struct Cell {
  double value;
  double gradient = 0;
  Cell* left = nullptr;
  double by_left = 0;
  Cell* right = nullptr;
  double by_right = 0;
  const std::function<void()>* backward = nullptr;
};

struct Number {
  Tape* tape;
  Cell* cell;

  double value() const { return cell->value; }
  double& gradient() const { return cell->gradient; }
};

class Tape {
 public:
  using Product = std::function<void(std::size_t output, std::size_t input, std::size_t weight)>;

  Number record(const Cell& cell) { return {this, &cells_.emplace_back(cell)}; }
  Number constant(double value) { return record({value}); }

  /// Each output is a sum of the products that `visit` names. They are too many to record singly.
  std::vector<Number> sum_products(const std::vector<Number>& inputs,
                                   const std::vector<Number>& weights, std::size_t count,
                                   const std::function<void(const Product&)>& visit) {
    const Number marker = constant(0);
    std::vector<Number> outputs;
    while (outputs.size() < count) outputs.push_back(constant(0));
    visit([y = outputs.data(), x = inputs.data(), w = weights.data()](auto to, auto from, auto by) {
      y[to].cell->value += x[from].cell->value * w[by].cell->value;
    });
    marker.cell->backward = &steps_.emplace_back([inputs, outputs, w = weights.data(), visit] {
      visit([y = outputs.data(), x = inputs.data(), w](auto to, auto from, auto by) {
        x[from].cell->gradient += y[to].cell->gradient * w[by].cell->value;
        w[by].cell->gradient += y[to].cell->gradient * x[from].cell->value;
      });
    });
    return outputs;
  }

  void differentiate(Number result) {
    result.gradient() = 1;
    for (auto cell = cells_.rbegin(); cell != cells_.rend(); ++cell) {
      if (cell->left != nullptr) cell->left->gradient += cell->gradient * cell->by_left;
      if (cell->right != nullptr) cell->right->gradient += cell->gradient * cell->by_right;
      if (cell->backward != nullptr) (*cell->backward)();
    }
  }

 private:
  std::deque<Cell> cells_;
  std::deque<std::function<void()>> steps_;
};

inline Number function_of(Number x, double value, double slope) {
  return x.tape->record({value, 0, x.cell, slope});
}
inline Number operator+(Number x, Number y) {
  return x.tape->record({x.value() + y.value(), 0, x.cell, 1, y.cell, 1});
}
inline Number operator*(Number x, Number y) {
  return x.tape->record({x.value() * y.value(), 0, x.cell, y.value(), y.cell, x.value()});
}
inline Number operator*(Number x, double factor) {
  return function_of(x, x.value() * factor, factor);
}
inline Number operator-(Number x, Number y) { return x + y * -1; }
inline Number exp(Number x) { return function_of(x, std::exp(x.value()), std::exp(x.value())); }
inline Number log(Number x) { return function_of(x, std::log(x.value()), 1 / x.value()); }
inline Number tanh(Number x) {
  return function_of(x, std::tanh(x.value()), std::pow(std::cosh(x.value()), -2));
}
inline Number sigmoid(Number x) { return tanh(x * 0.5) * 0.5 + x.tape->constant(0.5); }

}  // namespace roundel::testing
