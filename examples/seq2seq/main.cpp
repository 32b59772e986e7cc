// Trains an encoder-decoder on pairs of token sequences, decodes with it, and exports it.

#include "seq2seq/commands.h"
#include "seq2seq/model_file.h"

namespace examples::seq2seq {
namespace {

std::string has_text(const std::string& path) {
  return path.empty() ? "must name a file, got an empty text" : "";
}

void add_train_flags(CLI::App& command, TrainFlags& flags) {
  flags.dictionary = ATTNOPS_DICTIONARY;
  auto* data = command.add_option("--data", flags.data, "Lines of a source, a tab and a target")
                   ->check(CLI::ExistingFile);
  command.add_option("--dictionary", flags.dictionary, "cmudict.dict, used if there is no --data")
      ->excludes(data);
  command.add_option("--test", flags.test, "Score on this file, not on every 20th source")
      ->check(CLI::ExistingFile);
  command.add_option("--valid", flags.valid, "Keep the weights whose loss on this file is lowest")
      ->check(CLI::ExistingFile);
  command.add_option("--valid-every", flags.valid_every, "Steps between those checks")
      ->check(CLI::Range(1, INT32_MAX))
      ->needs("--valid");
  command
      .add_option("--subwords", flags.model.subwords, "Learn up to this many pieces from raw text")
      ->check(CLI::Range(2, 1000000))
      ->needs(data);
  command.add_option("--out", flags.out, "The model file. If it exists, training resumes from it")
      ->check(has_text);
  command.add_flag("--overwrite", flags.overwrite, "Start afresh even if --out exists");
  command.add_option("--save-every", flags.save_every, "Seconds between saves")
      ->check(number_within(0, 1e8));
  command
      .add_option("--timeout", flags.timeout, "Under torchrun, seconds to wait for another rank")
      ->check(number_within(1, 1e6));
  command.add_option("--min-count", flags.min_count, "Rarer tokens count as unknown")
      ->check(CLI::Range(1, 1000000));
  command.add_flag("--recompute", flags.recompute,
                   "Train a Transformer in less memory, but slower");
  add_training_flags(command, flags.training);
  add_beam_flag(command, flags.beam_size);

  ModelOptions& model = flags.model;
  command.add_option("--arch", model.architecture, "The kind of model")
      ->check(CLI::IsMember({"transformer", "gru"}));
  command.add_option("--score", model.score, "none gives a GRU one fixed context")
      ->check(CLI::IsMember({"dot", "cosine", "additive", "none"}));
  command.add_option("--width", model.width, "Of the embeddings. A GRU's state has twice this")
      ->check(CLI::Range(1, 8192));
  command.add_option("--heads", model.heads, "Must divide --width")->check(CLI::Range(1, 8192));
  command.add_option("--layers", model.layers, "In each stack of a Transformer")
      ->check(CLI::Range(1, 128));
  command.add_option("--dropout", model.dropout)->check(number_within(0, 1));
}

}  // namespace
}  // namespace examples::seq2seq

int main(int argc, char** argv) {
  using namespace examples::seq2seq;
  CLI::App app("An encoder-decoder from one sequence of tokens to another.", "seq2seq");
  app.require_subcommand(1);
  CLI::App* training = app.add_subcommand("train", "Train a model, and score it on held-out data");
  CLI::App* decoding = app.add_subcommand("decode", "Write a line for each line of standard input");
  CLI::App* exporting = app.add_subcommand("export", "Write a model as a TorchScript archive");

  examples::CommonFlags common;
  TrainFlags train_flags;
  examples::DecodeFlags decode_flags;
  std::string model;
  std::string archive;
  for (CLI::App* command : {training, decoding, exporting}) {
    common.add_to(*command);
  }
  for (CLI::App* command : {decoding, exporting}) {
    command->add_option("--model", model, "What `seq2seq train` saved")
        ->required()
        ->check(CLI::ExistingFile);
  }
  add_train_flags(*training, train_flags);
  decode_flags.add_to(*decoding);
  exporting->add_option("--out", archive, "The archive to write")->required()->check(has_text);

  return examples::run_program(app, argc, argv, [&] {
    if (training->parsed()) {
      return train(train_flags, common);
    }
    if (decoding->parsed()) {
      return decode(model, decode_flags, common);
    }
    const examples::OutputFile out("--out", archive, kExportedModel);
    export_model(out, ModelFile(model, common.start()).model());
    return 0;
  });
}
