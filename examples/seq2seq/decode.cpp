#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>

#include "seq2seq/commands.h"
#include "seq2seq/model_file.h"

namespace examples::seq2seq {

int decode(const std::string& model_path, const DecodeFlags& flags, const CommonFlags& common) {
  const OutputFile svg("--svg", flags.svg, kPicture);
  Model model = ModelFile(model_path, common.start()).model();
  if (flags.draws() && model.options.score == "none") {
    throw std::invalid_argument(fmt::format(
        "--heat-map and --svg need a model that attends, and {} has --score none", model_path));
  }
  return decode_lines(
      "seq2seq", flags, svg,
      {.split = [&](std::string_view line) { return model.split_source(line); },
       .decode =
           [&](const std::vector<Words>& sources) {
             return model.decode(sources, flags.beam_size, flags.draws());
           },
       .join =
           [&](const Words& tokens) {
             return fmt::to_string(fmt::join(model.language.subwords.join(tokens), " "));
           },
       .limit = fmt::format("{} tokens, which is twice the longest target in training",
                            model.language.max_output_length)});
}

}  // namespace examples::seq2seq
