// Prints the best instruction set of the machine that builds.
#include <cstdio>

#include "../include/wdro/processor.hpp"

int main() {
  std::fputs(wdro::runs_avx512() ? "avx512" : wdro::runs_avx2() ? "avx2" : "baseline", stdout);
}
