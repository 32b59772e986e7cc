#include "attnops/models/text_encoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <numeric>
#include <stdexcept>

#include "models/batches.h"
#include "models/families/families.h"

namespace attnops::models {
namespace {

/// sentence-transformers once had a flag for each way, and now names them.
Pooling pooling_in(const detail::Settings& file) {
  file.pass_over("*embedding_dimension include_prompt");
  file.allow_only("pooling_mode", {R"("mean")", R"("cls")", R"("max")"});
  const auto ways = std::to_array<std::tuple<Pooling, const char*, const char*>>(
      {{Pooling::kMean, "mean", "pooling_mode_mean_tokens"},
       {Pooling::kFirst, "cls", "pooling_mode_cls_token"},
       {Pooling::kMax, "max", "pooling_mode_max_tokens"}});
  std::optional<Pooling> chosen;
  for (const auto& [way, name, flag] : ways) {
    if (file.flag(flag, false) || file.value("pooling_mode") == name) {
      if (chosen) {
        file.refuse(flag, "be false beside another way of pooling");
      }
      chosen = way;
    }
  }
  for (const char* flag : {"pooling_mode_mean_sqrt_len_tokens", "pooling_mode_weightedmean_tokens",
                           "pooling_mode_lasttoken"}) {
    file.allow_only(flag, {"false"});
  }
  file.refuse_unread();
  return chosen.value_or(Pooling::kMean);
}

}  // namespace

TextEncoder::TextEncoder(const std::string& folder, const LoadOptions& options)
    : TextEncoder(detail::Checkpoint(folder, ModelKind::kTextEncoder), options) {}

TextEncoder::TextEncoder(detail::Checkpoint&& file, const LoadOptions& options) : Pretrained(file) {
  file.config.allow_only("is_encoder_decoder", {"false"});
  file.config.allow_only("is_decoder", {"false"});
  network = detail::read_bert(file);
  try {
    if (std::filesystem::exists(file.folder + "/modules.json")) {
      read_sentence_settings(file);
    }
  } catch (const std::runtime_error&) {
    file.origin.fault = fault_ = std::current_exception();
  }
  finish_loading(file, *network, options);
}

void TextEncoder::read_sentence_settings(detail::Checkpoint& file) {
  const auto kept = [&](const std::string& name) {
    file.keep_file(name);
    return detail::Settings::if_present(file.folder + "/" + name);
  };
  file.keep_file("modules.json");
  const std::vector<detail::Settings> steps = detail::Settings::list(file.folder + "/modules.json");
  const std::array kinds{".Transformer", ".Pooling", ".Normalize"};
  for (size_t n = 0; n < steps.size(); ++n) {
    if (n >= kinds.size() || !steps[n].text("type").ends_with(kinds[n]) || steps.size() < 2) {
      steps[n].refuse("type", "be a Transformer, then a Pooling, and then at most a Normalize");
    }
    const std::string path = steps[n].text("path");
    if ((n == 0) != path.empty() || path.find('/') != path.npos || path.starts_with('.')) {
      steps[n].refuse("path", n == 0 ? "be empty" : "be a folder's name");
    }
    if (n == 1) {
      file.keep_file(path + "/config.json");
      pooling_ = pooling_in(detail::Settings(fmt::format("{}/{}/config.json", file.folder, path)));
    } else if (n == 2) {
      const detail::Settings scaling = kept(path + "/config.json");
      scaling.allow_only("module_input_name", {R"("sentence_embedding")"});
      scaling.allow_only("module_output_name", {R"("sentence_embedding")"});
      normalizes_ = true;
    }
  }
  const detail::Settings whole = kept("config_sentence_transformers.json");
  whole.allow_only("default_prompt_name", {});
  whole.allow_only("truncate_dim", {});

  const detail::Settings reader = kept("sentence_bert_config.json");
  reader.allow_only("do_lower_case", {"false"});
  reader.allow_only("transformer_task", {R"("feature-extraction")"});
  reader.allow_only("module_output_name", {R"("token_embeddings")"});
  reader.allow_only(
      "modality_config",
      {R"({"text": {"method": "forward", "method_output_name": "last_hidden_state"}})"});
  reader.pass_over("unpad_inputs");
  const auto tokenizing = detail::Settings::if_present(file.folder + "/tokenizer_config.json");
  tokenizing.allow_only("truncation_side", {R"("right")"});
  if (!tokenizing.has("truncation_side")) {
    detail::Settings::if_present(file.folder + "/tokenizer.json")
        .child("truncation")
        .allow_only("direction", {R"("Right")"});
  }
  // A tokenizer with no limit has one of 1e30.
  const double limit =
      reader.number("max_seq_length", tokenizing.number("model_max_length", INFINITY));
  reader.refuse_unread();
  max_tokens_ = static_cast<int64_t>(std::min(limit, static_cast<double>(network->max_length())));
}

at::Tensor TextEncoder::embed_batch(const std::vector<Tokens>& texts) {
  const auto [tokens, lengths] = detail::pad(texts, network->embedding->weight.device());
  const at::Tensor features = network(tokens, lengths);
  const at::Tensor is_padding = (tokens == detail::kNoLabel).unsqueeze(2);
  if (pooling_ == Pooling::kMean) {
    return features.masked_fill(is_padding, 0).sum(1) / lengths.unsqueeze(1);
  }
  return pooling_ == Pooling::kMax ? features.masked_fill(is_padding, -INFINITY).amax(1)
                                   : features.select(1, 0);
}

at::Tensor TextEncoder::embed(const std::vector<std::string>& texts) {
  if (fault_) {
    std::rethrow_exception(fault_);
  }
  std::vector<Tokens> rows;
  int64_t cut = 0;
  for (const std::string& text : texts) {
    Tokens& row = rows.emplace_back(tokenizer.encode(text));
    if (max_tokens_ && std::ssize(row) > *max_tokens_) {
      row = tokenizer.encode_truncated(text, *max_tokens_);
      ++cut;
    }
    if (row.empty() || std::ssize(row) > network->max_length()) {
      throw std::invalid_argument(fmt::format("texts[{}] must have from 1 to {} tokens, got {}",
                                              rows.size() - 1, network->max_length(), row.size()));
    }
  }
  if (cut > 0) {
    TORCH_WARN(cut, " of the texts are cut at the checkpoint's ", max_tokens_.value_or(0),
               " tokens");
  }

  // Batches of like length keep the memory bounded, and hold little padding.
  constexpr size_t kTokensInBatch = 4096;
  const at::AutoGradMode gradients(at::GradMode::is_enabled() && network->is_training());
  Tokens order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t row) { return rows[row].size(); });
  const at::Tensor& table = network->embedding->weight;
  std::vector<at::Tensor> parts{table.new_empty({0, table.size(1)})};
  for (size_t next = 0; next < order.size();) {
    std::vector<Tokens> batch;
    do {
      batch.push_back(std::move(rows[order[next++]]));
    } while (next < order.size() && (batch.size() + 1) * batch[0].size() <= kTokensInBatch);
    parts.push_back(embed_batch(batch));
  }
  const at::Tensor vectors =
      at::cat(parts).index_select(0, at::tensor(order, at::kLong).argsort().to(table.device()));
  return normalizes_ ? vectors / vectors.norm(2, 1, /*keepdim=*/true).clamp_min(1e-12) : vectors;
}

}  // namespace attnops::models
