#pragma once

#include "fastshard/cuda/kernels/coloring.hpp"
#include "fastshard/cuda/kernels/jittering.hpp"
#include "fastshard/cuda/kernels/moving.hpp"
