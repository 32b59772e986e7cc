// Teaches a pretrained language model one sentence, and has it say that sentence back.
#include <fmt/format.h>

#include "attnops/optim/adamw.h"
#include "io/exit_status.h"
#include "pretrained/byte_pairs.h"
#include "pretrained/language_models.h"

namespace {

int run(int argc, char** argv) {
  TORCH_CHECK(argc == 4 && *argv[2] != 0, "usage: fine_tune MODEL_FOLDER PROMPT CONTINUATION");
  const std::string folder = argv[1];
  const std::string prompt = argv[2];
  attnops::nn::LanguageModel model = examples::load_language_model(folder).network;
  const examples::BytePairs tokenizer(folder + "/tokenizer.json", model->options.vocab_size());
  const at::Tensor start = at::tensor(tokenizer.encode(prompt)).unsqueeze(0);
  const at::Tensor whole = at::tensor(tokenizer.encode(prompt + " " + argv[3])).unsqueeze(0);

  model->train();
  attnops::optim::AdamW optimizer(model->parameters(), /*lr=*/1e-4);
  for (int step = 0; step < 1000; ++step) {
    const at::Tensor logits = model(whole.slice(1, 0, -1));
    const at::Tensor loss = at::cross_entropy_loss(logits[0], whole[0].slice(0, 1));
    if (logits.argmax(2).equal(whole.slice(1, 1))) {
      break;
    }
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
  }

  model->eval();
  attnops::nn::pack_weights(*model);
  const auto print = [&](int64_t /*prompt*/, int64_t /*output*/, int64_t token) {
    fmt::print("{}", tokenizer.bytes_of(token));
  };
  fmt::print("{}", prompt);
  model->generate(start,
                  attnops::nn::GenerationOptions(whole.size(1) - start.size(1)).on_token(print));
  fmt::print("\n");
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return examples::exit_status_of("fine_tune", [&] { return run(argc, argv); });
}
