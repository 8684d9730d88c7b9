#pragma once

#include <string>

#include "kernels/cpu/matrix.h"

namespace stagecraft::cpu {

// Stops OpenBLAS from using its own threads, because a Team divides the work instead.
void make_blas_single_threaded();

// Returns text such as "OpenBLAS 0.3.21".
std::string blas_version();

void multiply_by_blas(const Product& product);

}  // namespace stagecraft::cpu
