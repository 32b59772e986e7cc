#include "transcribe/recording.h"

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libswresample/swresample.h>
}
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <tuple>
#include <utility>

namespace examples::transcribe {

struct Recording::Decoder {
  explicit Decoder(std::string name) : path(std::move(name)) {}
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() {
    swr_free(&resampler);
    av_frame_free(&frame);
    av_packet_free(&packet);
    avcodec_free_context(&codec);
    avformat_close_input(&file);
  }

  int checked(int status) const {
    if (status < 0) {
      std::array<char, AV_ERROR_MAX_STRING_SIZE> cause{};
      av_strerror(status, cause.data(), cause.size());
      fail(status == AVERROR_STREAM_NOT_FOUND ? "it has no sound" : cause.data());
    }
    return status;
  }

  [[noreturn]] void fail(std::string_view cause) const {
    throw std::runtime_error(fmt::format("cannot read {}: {}", path, cause));
  }

  void open() {
    av_log_set_level(AV_LOG_QUIET);
    // FFmpeg would take a name such as "http:a" for an address, and a playlist may hold some.
    AVDictionary* options = nullptr;
    av_dict_set(&options, "protocol_whitelist", "file", 0);
    const int status = avformat_open_input(&file, ("file:" + path).c_str(), nullptr, &options);
    av_dict_free(&options);
    checked(status);
    checked(avformat_find_stream_info(file, nullptr));
    const AVCodec* kind = nullptr;
    stream = checked(av_find_best_stream(file, AVMEDIA_TYPE_AUDIO, -1, -1, &kind, 0));
    codec = avcodec_alloc_context3(kind);
    checked(avcodec_parameters_to_context(codec, file->streams[stream]->codecpar));
    codec->pkt_timebase = file->streams[stream]->time_base;
    checked(avcodec_open2(codec, kind, nullptr));
  }

  /// False at the end. As a player does, it goes on after a damaged packet.
  bool next_frame() {
    while (true) {
      const int status = avcodec_receive_frame(codec, frame);
      if (status >= 0 || status == AVERROR_EOF) {
        return status >= 0;
      }
      is_damaged |= status != AVERROR(EAGAIN);
      av_packet_unref(packet);
      if (const int read = av_read_frame(file, packet); read < 0) {
        checked(file->pb != nullptr ? file->pb->error : 0);
        is_damaged |= read != AVERROR_EOF;
        if (avcodec_send_packet(codec, nullptr) == AVERROR_EOF) {
          return false;
        }
      } else if (packet->stream_index == stream) {
        is_damaged |= avcodec_send_packet(codec, packet) < 0;
      }
    }
  }

  /// For the frame's format, which may change within a file. It takes the mean of the channels.
  void start_resampler() {
    swr_free(&resampler);
    AVChannelLayout mono{};
    av_channel_layout_default(&mono, 1);
    checked(swr_alloc_set_opts2(&resampler, &mono, AV_SAMPLE_FMT_FLT, kSampleRate,
                                &frame->ch_layout, static_cast<AVSampleFormat>(frame->format),
                                frame->sample_rate, 0, nullptr));
    const int channels = frame->ch_layout.nb_channels;
    checked(swr_set_matrix(resampler, std::vector(channels, 1.0 / channels).data(), channels));
    checked(swr_init(resampler));
  }

  /// With no frame, it appends what the resampler still holds.
  void resample(const AVFrame* given, std::vector<float>& samples) const {
    if (resampler == nullptr) {
      return;
    }
    const size_t start = samples.size();
    const int count = given != nullptr ? given->nb_samples : 0;
    const int room = checked(swr_get_out_samples(resampler, count));
    samples.resize(start + room);
    auto* target = reinterpret_cast<uint8_t*>(samples.data() + start);
    const auto** source =
        given != nullptr ? const_cast<const uint8_t**>(given->extended_data) : nullptr;
    samples.resize(start + checked(swr_convert(resampler, &target, room, source, count)));
    for (size_t index = start; index < samples.size(); ++index) {
      if (!(std::abs(samples[index]) <= 1e6F)) {
        fail(fmt::format("a sample must be finite and within a million times full scale, got {}",
                         samples[index]));
      }
    }
  }

  std::string path;
  AVFormatContext* file = nullptr;
  int stream = 0;
  AVCodecContext* codec = nullptr;
  AVPacket* packet = av_packet_alloc();
  AVFrame* frame = av_frame_alloc();
  SwrContext* resampler = nullptr;
  std::tuple<int, int, int> resampled_format;  // of samples, their rate and their channels
  bool is_damaged = false;
  bool has_ended = false;
};

Recording::Recording(const std::string& path) : decoder_(std::make_unique<Decoder>(path)) {
  decoder_->open();
}

Recording::~Recording() = default;

void Recording::fill(std::vector<float>& samples, size_t count) {
  Decoder& decoder = *decoder_;
  while (samples.size() < count && !decoder.has_ended) {
    decoder.has_ended = !decoder.next_frame();
    const AVFrame& frame = *decoder.frame;
    const std::tuple format(frame.format, frame.sample_rate, frame.ch_layout.nb_channels);
    if (decoder.has_ended || format != decoder.resampled_format) {
      decoder.resample(nullptr, samples);
    }
    if (!decoder.has_ended) {
      if (std::exchange(decoder.resampled_format, format) != format) {
        decoder.start_resampler();
      }
      decoder.resample(&frame, samples);
    }
  }
}

double Recording::seconds() const {
  return static_cast<double>(std::max<int64_t>(decoder_->file->duration, 0)) / AV_TIME_BASE;
}

void Recording::require_whole() const {
  if (decoder_->is_damaged) {
    decoder_->fail("some or all of it is damaged, and was left out");
  }
}

}  // namespace examples::transcribe
