#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace stagecraft::planner {

// A constant plus multiples of variables.
struct Linear {
  Linear(double value = 0) : constant(value) {}  // NOLINT(google-explicit-constructor)

  bool is_constant() const { return terms.empty(); }
  bool is(double value) const { return is_constant() && constant == value; }
  double value(const std::vector<double>& solution) const;

  Linear& operator+=(const Linear& other);
  friend Linear operator*(double factor, Linear sum);
  friend Linear operator+(Linear one, const Linear& other) { return one += other; }
  friend Linear operator-(Linear one, const Linear& other) { return one += -1 * other; }

  double constant;
  std::vector<std::pair<int, double>> terms;  // a variable, and its factor
};

// A mixed-integer linear program that minimises its first variable.
class LinearModel {
 public:
  struct Variable {
    std::string name;
    double lower;
    double upper;
    bool is_binary;
  };

  Linear add_continuous(std::string name, double lower, double upper);
  Linear add_binary(std::string_view name);  // appends a number to make the name unique
  Linear add_named_binary(std::string name);

  // Adds the constraint larger >= smaller.
  void require(const Linear& larger, const Linear& smaller);
  // Adds the same constraint, to hold only when `condition`, which is 0 or 1, is 1.
  void require_if(const Linear& condition, const Linear& larger, const Linear& smaller);

  // The lowest and the highest value that the variables' bounds allow for a sum.
  double lowest(const Linear& sum) const;
  double highest(const Linear& sum) const { return -lowest(-1 * sum); }

  const std::vector<Variable>& variables() const { return variables_; }
  const std::vector<Linear>& rows() const { return rows_; }  // each row must be at least 0
  int binaries() const;

  // Free MPS, in which the objective is the first variable times `scale`.
  std::string to_mps(double scale) const;
  // Reads the variables' values from a solution file of HiGHS, Gurobi, CBC or SCIP. A variable that
  // the file omits is 0. Throws std::invalid_argument if the file names none of the variables.
  std::vector<double> parse_solution(std::string_view text) const;

 private:
  std::vector<Variable> variables_;
  std::vector<Linear> rows_;
};

}  // namespace stagecraft::planner
