// Trains the despeckler of ../despeckle.py with LibTorch, in one process.
//
//   despeckle [--dump FILE] SHARD...
//
// --dump writes the bytes of every batch, to compare them with those that Python gets.
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/optim/adam.h>
#include <torch/utils.h>

#include <fastshard/torch.hpp>
#include <fstream>
#include <iostream>

namespace fs = fastshard;
namespace nn = torch::nn;

namespace {

fs::Field normalised_pair(std::int64_t first_channel) {
  return {.channels = fs::Selection{{first_channel, first_channel + 1}},
          .mean = {-11.2, -18.4},
          .std = {4.1, 4.6}};
}

nn::Conv2d convolution(std::int64_t inputs, std::int64_t outputs) {
  return nn::Conv2d(nn::Conv2dOptions(inputs, outputs, 3).padding(1));
}

void train(const std::vector<std::string>& paths, std::ofstream& dump) {
  const auto shards = std::make_shared<fs::ShardSet>(fs::Source{.arrays = {{"", paths}}});
  const auto data = std::make_shared<fs::Dataset>(
      shards, fs::DatasetOptions{.fields = {normalised_pair(0), normalised_pair(2)}});
  const fs::Augment d4{.hflip = true, .vflip = true, .rot90 = true};
  const fs::Loader loader(fs::Collection(data),
                          {.batch_size = 20, .shuffle = true, .seed = 7, .augment = d4, .threads = 2});

  torch::manual_seed(0);
  nn::Sequential speckle(convolution(2, 16), nn::ReLU(), convolution(16, 16), nn::ReLU(), convolution(16, 2));
  torch::optim::Adam optimizer(speckle->parameters(), 2e-3);

  for (int epoch = 0; epoch < 3; ++epoch) {
    double total_loss = 0;
    for (const std::vector<torch::Tensor>& batch : fs::TorchBatches(loader, epoch)) {
      const torch::Tensor& noisy = batch[0];
      const torch::Tensor& clean = batch[1];
      const torch::Tensor loss = torch::mse_loss(noisy - speckle->forward(noisy), clean);
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      total_loss += loss.item<double>() * noisy.size(0);
      if (!dump.is_open()) continue;
      for (const torch::Tensor& tensor : batch)
        dump.write(static_cast<const char*>(tensor.data_ptr()), tensor.nbytes());
    }
    std::cout << "epoch " << epoch << ": loss " << total_loss / data->size() << '\n' << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> arguments(argv + 1, argv + argc);
  std::ofstream dump;
  dump.exceptions(std::ios::failbit | std::ios::badbit);
  if (arguments.size() > 2 && arguments[0] == "--dump") {
    dump.open(arguments[1], std::ios::binary);
    arguments.erase(arguments.begin(), arguments.begin() + 2);
  }
  if (arguments.empty()) throw std::invalid_argument("usage: despeckle [--dump FILE] SHARD...");
  train(arguments, dump);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
