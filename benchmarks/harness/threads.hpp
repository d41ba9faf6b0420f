#pragma once

#include <cstdint>
#include <numeric>
#include <thread>
#include <vector>

// Runs `share(plan, thread, position)` on each of the plan's threads, and adds up the rates that it returns.
template <class Plan, class Share>
double total_rate(const Plan& plan, std::int64_t* positions, const Share& share) {
  std::vector<double> rates(plan.threads);
  std::vector<std::thread> helpers;
  for (std::int64_t thread = 1; thread < plan.threads; ++thread)
    helpers.emplace_back([&, thread] { rates[thread] = share(plan, thread, positions[thread]); });
  rates[0] = share(plan, 0, positions[0]);
  for (auto& helper : helpers) helper.join();
  return std::accumulate(rates.begin(), rates.end(), 0.0);
}
