// Tells the language of each argument, or of three samples, with the neural network of Magika.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <exception>
#include <iostream>
#include <string_view>
#include <vector>

namespace {

// The path is rewritten for the place where the package is installed. `volatile` keeps the
// compiler from taking its length for a constant.
const char *volatile model = MODEL;

const std::vector<std::string_view> labels{
#include "labels.inc"
};

const std::vector<std::string_view> samples{
    "import sys\n\ndef main():\n    for line in sys.stdin:\n        print(line.upper())\n",
    "use std::io;\n\nfn main() {\n    let mut line = String::new();\n"
    "    io::stdin().read_line(&mut line).unwrap();\n    println!(\"{line}\");\n}\n",
    "SELECT name, COUNT(*) FROM users\nJOIN orders ON orders.user_id = users.id\nGROUP BY name;\n",
};

// The model reads the first and the last 1024 bytes, with padding between them.
std::vector<std::int32_t> features(std::string_view text) {
  constexpr std::size_t side = 1024;
  constexpr std::int32_t padding = 256;
  constexpr std::string_view space = " \t\n\v\f\r";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  text = text.substr(0, text.find_last_not_of(space) + 1);

  std::vector<std::int32_t> bytes(2 * side, padding);
  const auto count = std::min(side, text.size());
  const auto widen = [](unsigned char byte) { return byte; };
  std::transform(text.begin(), text.begin() + count, bytes.begin(), widen);
  std::transform(text.end() - count, text.end(), bytes.end() - count, widen);
  return bytes;
}

std::string_view classify(Ort::Session &session, std::string_view text) {
  auto bytes = features(text);
  const std::array<std::int64_t, 2> shape{1, static_cast<std::int64_t>(bytes.size())};
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const auto input =
      Ort::Value::CreateTensor(memory, bytes.data(), bytes.size(), shape.data(), shape.size());
  const char *input_name = "bytes";
  const char *output_name = "target_label";
  const auto outputs = session.Run(Ort::RunOptions(), &input_name, &input, 1, &output_name, 1);
  const auto *scores = outputs.front().GetTensorData<float>();
  return labels[std::max_element(scores, scores + labels.size()) - scores];
}

}  // namespace

int main(int argc, char **argv) try {
  Ort::Env environment(ORT_LOGGING_LEVEL_ERROR);
  Ort::Session session(environment, model, Ort::SessionOptions());
  const std::vector<std::string_view> arguments(argv + 1, argv + argc);
  for (const auto text : arguments.empty() ? samples : arguments) {
    std::cout << classify(session, text) << ": " << text.substr(0, text.find('\n')) << '\n';
  }
} catch (const std::exception &error) {
  std::cerr << "onnx-cxx: " << error.what() << '\n';
  return 1;
}
