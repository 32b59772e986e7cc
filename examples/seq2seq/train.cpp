#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <unordered_map>

#include "common/interruption.h"
#include "seq2seq/commands.h"
#include "seq2seq/corpus.h"
#include "seq2seq/model_file.h"
#include "seq2seq/report.h"
#include "seq2seq/seal.h"

namespace examples::seq2seq {
namespace {

Corpus load_corpus(const std::string& path, bool is_dictionary) {
  Corpus corpus = (is_dictionary ? read_dictionary : read_pairs)(read_text(path), path);
  if (corpus.empty()) {
    throw std::runtime_error(fmt::format("{} must have at least one pair, got none", path));
  }
  return corpus;
}

Corpus in_pieces(Corpus corpus, const Subwords& subwords, const std::string& path) try {
  for (auto& [source, targets] : corpus) {
    source = subwords.split(source);
    std::ranges::transform(targets, targets.begin(), subwords.split);
  }
  return corpus;
} catch (const std::invalid_argument& error) {
  throw std::runtime_error(fmt::format("{}: {}", path, error.what()));
}

/// A token enters its vocabulary once it has been seen min_count times.
Language make_language(const Corpus& corpus, bool spells, int64_t min_count) {
  Language language;
  language.spells = spells;
  std::unordered_map<std::string, int64_t> source_counts;
  std::unordered_map<std::string, int64_t> target_counts;
  const auto count = [&](const Words& text, auto& counts, Vocabulary& vocabulary) {
    for (const std::string& token : text) {
      if (++counts[token] == min_count) {
        vocabulary.add(token);
      }
    }
  };
  for (const auto& [source, targets] : corpus) {
    for (const Words& target : targets) {
      count(source, source_counts, language.source);
      count(target, target_counts, language.target);
      language.max_output_length =
          std::max<int64_t>(language.max_output_length, 2 * std::ssize(target));
    }
  }
  return language;
}

struct Pairs {
  Pairs(const Corpus& corpus, const Language& language) {
    for (const auto& [source, references] : corpus) {
      for (const Words& target : references) {
        sources.push_back(language.source.encode(source));
        targets.push_back(language.target.encode(target));
        // A batch in which every output ends at the same step gives a biased gradient for the end
        // token, so a target's length counts only where it must bound the batch's memory.
        constexpr size_t kLongTarget = 128;
        lengths.push_back(std::max(source.size(), target.size() > kLongTarget ? target.size() : 0));
      }
    }
    data_checksum = checksum(fmt::format("{}{}{}{}", language.source.words(),
                                         language.target.words(), sources, targets));
  }

  std::vector<Tokens> sources;
  std::vector<Tokens> targets;
  std::vector<size_t> lengths;
  int64_t data_checksum;
};

std::string as_flags(const ModelOptions& options) {
  return fmt::format("--arch {} --score {} --width {} --heads {} --layers {} --dropout {}{}",
                     options.architecture, options.score, options.width, options.heads,
                     options.layers, options.dropout,
                     options.subwords > 0 ? fmt::format(" --subwords {}", options.subwords) : "");
}

/// The saved model, if this run may go on with it.
Model resumed_model(ModelFile& file, const TrainFlags& flags, const Pairs& pairs) {
  Model model = file.last_model();
  if (model.options != flags.model) {
    throw std::runtime_error(fmt::format(
        "{} holds another model ({}): give those flags to resume it, or --overwrite to replace it",
        flags.out, as_flags(model.options)));
  }
  if (file.data_checksum() != pairs.data_checksum) {
    throw std::runtime_error(
        fmt::format("{} was trained on other data, or with another --min-count or split: give "
                    "another --out, or --overwrite to replace it",
                    flags.out));
  }
  return model;
}

/// The saved run's best weights, if this run may go on with them.
BestWeights resumed_best(std::optional<ModelFile>& file, const TrainFlags& flags,
                         const Pairs& valid) {
  BestWeights best = file ? file->best_weights() : BestWeights();
  if (!best.parameters.empty() && best.data_checksum != valid.data_checksum) {
    throw std::runtime_error(fmt::format(
        "{} keeps the weights that are best on a validation set: give the same --valid to resume "
        "it, or --overwrite to replace it",
        flags.out));
  }
  best.data_checksum = valid.data_checksum;
  return best;
}

/// Saves now and then, at the end, and when a signal asks the program to stop. False after that.
bool train_and_save(Model& model, Trainer& trainer, const Pairs& pairs, const Pairs& valid,
                    BestWeights& best, const OutputFile& out, const TrainFlags& flags,
                    uint64_t seed) {
  const auto loss_of = [&](const Batch& batch) {
    std::vector<Tokens> sources;
    std::vector<Tokens> targets;
    for (const size_t index : batch) {
      sources.push_back(pairs.sources[index]);
      targets.push_back(pairs.targets[index]);
    }
    return model.loss(sources, targets);
  };
  const Replicas& replicas = trainer.replicas;
  bool is_interrupted = false;
  double next_save = 0;  // The first comes at once, to find a full disk early.
  const auto after_step = [&] {
    // A signal to one rank stops them all at the same step.
    is_interrupted = replicas.sum(Interruption::signal()) > 0;
    const bool goes_on = !is_interrupted && trainer.progress(flags.training) < 1;
    if (replicas.rank == 0 && !valid.sources.empty() &&
        (trainer.steps % flags.valid_every == 0 || trainer.progress(flags.training) >= 1)) {
      fmt::print("Validation loss at step {}: {:.4f}\n", trainer.steps,
                 best.challenge(model, valid.sources, valid.targets, trainer.steps));
    }
    if (replicas.rank == 0 && (!goes_on || trainer.seconds >= next_save)) {
      save_model(out, model, trainer, best, pairs.data_checksum);
      next_save = trainer.seconds + flags.save_every;
    }
    return goes_on;
  };
  const Interruption interruption;
  // Neither a resumed run nor another rank may repeat a dropout mask.
  at::manual_seed(seed + trainer.steps * replicas.size + replicas.rank);
  trainer.terms_of = [&](size_t index) { return pairs.targets[index].size() + 1; };
  trainer.run(pairs.lengths, flags.training, seed, loss_of, after_step);
  return !is_interrupted;
}

void require_one_run(const Trainer& trainer, const Pairs& pairs, const TrainFlags& flags,
                     uint64_t seed) {
  const TrainingOptions& training = flags.training;
  const std::string budget = training.seconds ? fmt::format("--seconds {}", *training.seconds)
                                              : fmt::format("--steps {}", training.steps);
  trainer.replicas.require_same("the data", fmt::format("{} pairs, with checksum {:08x}",
                                                        pairs.sources.size(), pairs.data_checksum));
  trainer.replicas.require_same(
      "the flags",
      fmt::format("{} {} --learning-rate {} --batch-size {} --seed {}", as_flags(flags.model),
                  budget, training.learning_rate, training.batch_size, seed));
  trainer.replicas.require_same("the model to resume (every machine needs rank 0's --out)",
                                fmt::format("step {}, after {} s", trainer.steps, trainer.seconds));
}

}  // namespace

int train(const TrainFlags& flags, const CommonFlags& common) {
  const at::Device device = common.start();
  const Replicas replicas = join_replicas(device, flags.timeout);
  const OutputFile out("--out", replicas.rank == 0 ? flags.out : "", kModelFile);
  const bool is_dictionary = flags.data.empty();
  if (is_dictionary && flags.dictionary.empty()) {
    throw std::invalid_argument("this build knows of no dictionary: give --data or --dictionary");
  }
  Corpus corpus = load_corpus(is_dictionary ? flags.dictionary : flags.data, is_dictionary);
  const Corpus held_out =
      flags.test.empty() ? hold_out(corpus) : load_corpus(flags.test, is_dictionary);

  std::optional<ModelFile> saved;
  if (!flags.overwrite && std::filesystem::exists(flags.out) &&
      !std::filesystem::is_empty(flags.out)) {
    saved.emplace(flags.out, device);
  }
  Subwords subwords = saved ? saved->subwords() : Subwords();
  if (!saved && flags.model.subwords > 0) {
    subwords = read_subwords(learn_subwords(corpus, flags.model.subwords));
  }
  corpus = in_pieces(std::move(corpus), subwords, flags.data);
  in_pieces(held_out, subwords, flags.test.empty() ? flags.data : flags.test);  // to fail early
  Language language = make_language(corpus, is_dictionary, flags.min_count);
  language.subwords = subwords;
  const Pairs pairs(corpus, language);
  const Pairs valid(flags.valid.empty()
                        ? Corpus()
                        : in_pieces(load_corpus(flags.valid, is_dictionary), subwords, flags.valid),
                    language);

  Model model = saved ? resumed_model(*saved, flags, pairs) : Model(flags.model, language, device);
  if (flags.recompute) {
    model.recompute_layers();
  }
  BestWeights best = resumed_best(saved, flags, valid);
  Trainer trainer(model.module().parameters());
  trainer.replicas = replicas;
  if (saved) {
    saved->restore(trainer);
  }
  require_one_run(trainer, pairs, flags, common.seed);
  if (replicas.rank != 0) {
    return train_and_save(model, trainer, pairs, valid, best, out, flags, common.seed)
               ? 0
               : Interruption::exit_status();
  }

  if (saved) {
    fmt::print("Resuming {} from step {}, after {:.1f} s\n", flags.out, trainer.steps,
               trainer.seconds);
  }
  if (saved && trainer.progress(flags.training) >= 1) {
    fmt::print("That is its whole budget. Give a greater one to train it further.\n");
  } else {
    fmt::print("Training on {} pairs, with {} sources held out\n", pairs.sources.size(),
               held_out.size());
  }
  if (!train_and_save(model, trainer, pairs, valid, best, out, flags, common.seed)) {
    fmt::print("\nSaved {} at step {}. The same command, without --overwrite, resumes it.\n",
               flags.out, trainer.steps);
    return Interruption::exit_status();
  }
  fmt::print("The model is in {}\n", flags.out);
  if (!best.parameters.empty()) {
    fmt::print("It decodes with the weights of step {}, whose validation loss was {:.4f}\n",
               best.step, best.loss);
    best.restore(model);
  }
  if (!held_out.empty()) {
    report(model, held_out, flags.beam_size);
  }
  return 0;
}

}  // namespace examples::seq2seq
