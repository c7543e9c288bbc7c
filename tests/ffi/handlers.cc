// Handlers of XLA's FFI, written against jaxlib's headers as for jax.ffi. export_calls.py calls each.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static ffi::Error RmsNormImpl(float eps, ffi::Buffer<ffi::F32> x, ffi::ResultBuffer<ffi::F32> y) {
  if (x.dimensions().size() == 0) return ffi::Error::InvalidArgument("x must have a dimension");
  size_t length = x.dimensions().back();
  for (size_t row = 0; row < x.element_count(); row += length) {
    float squares = 0;
    for (size_t at = row; at < row + length; at++) squares += x.typed_data()[at] * x.typed_data()[at];
    for (size_t at = row; at < row + length; at++) {
      y->typed_data()[at] = x.typed_data()[at] / std::sqrt(squares / length + eps);
    }
  }
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    RmsNorm, RmsNormImpl, ffi::Ffi::Bind().Attr<float>("eps").Arg<ffi::Buffer<ffi::F32>>().Ret<ffi::Buffer<ffi::F32>>());

// Writes out every attribute as numbers.
static ffi::Error Attributes(ffi::Dictionary all, ffi::ResultBuffer<ffi::F32> out) {
  float *next = std::fill_n(out->typed_data(), out->element_count(), 0.0f) - out->element_count();
  auto put = [&](auto numbers) {
    for (auto number : numbers.value()) *next++ = number;
  };
  auto inner = all.get<ffi::Dictionary>("inner").value();
  *next++ = inner.get<int8_t>("small").value();
  *next++ = inner.get<bool>("Yes").value();
  *next++ = all.get<int64_t>("count").value();
  *next++ = all.get<double>("ratio").value();
  *next++ = all.get<uint32_t>("large").value();
  *next++ = all.get<float>("infinite").value();
  *next++ = all.contains("absent");
  put(all.get<std::string_view>("text"));
  put(all.get<ffi::Span<const float>>("floats"));
  put(all.get<ffi::Span<const int64_t>>("repeated"));
  put(all.get<ffi::Span<const uint8_t>>("empty"));
  put(all.get<ffi::Span<const int32_t>>("long"));
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(attributes, Attributes, ffi::Ffi::Bind().Attrs().Ret<ffi::Buffer<ffi::F32>>());

// Each result has its operand's bytes, and the last has their types and dimensions.
static ffi::Error Echo(ffi::RemainingArgs operands, ffi::RemainingRets results) {
  auto facts = results.get<ffi::Buffer<ffi::S32>>(operands.size()).value();
  int32_t *next = std::fill_n(facts->typed_data(), facts->element_count(), 0) - facts->element_count();
  for (size_t at = 0; at < operands.size(); at++) {
    auto from = operands.get<ffi::AnyBuffer>(at).value();
    auto to = results.get<ffi::AnyBuffer>(at).value();
    *next++ = static_cast<int32_t>(from.element_type());
    for (auto dims : {from.dimensions(), to->dimensions()}) next = std::copy(dims.begin(), dims.end(), next);
    std::copy_n(static_cast<char *>(from.untyped_data()), from.size_bytes(), static_cast<char *>(to->untyped_data()));
  }
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(echo, Echo, ffi::Ffi::Bind().RemainingArgs().RemainingRets());

static ffi::Error Increment(ffi::Buffer<ffi::F32> x, ffi::ResultBuffer<ffi::F32> y) {
  if (x.typed_data() != y->typed_data()) return ffi::Error::Internal("not in place");
  y->typed_data()[1] += 1;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(increment, Increment,
                              ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::F32>>().Ret<ffi::Buffer<ffi::F32>>());

static ffi::Error Count(ffi::Token, ffi::Result<ffi::Token>, ffi::ResultBufferR0<ffi::S32> calls) {
  static int32_t count;
  *calls->typed_data() = ++count;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(count, Count,
                              ffi::Ffi::Bind().Arg<ffi::Token>().Ret<ffi::Token>().Ret<ffi::BufferR0<ffi::S32>>());

// Finishes after it has returned, on the pool and on a thread of its own.
static ffi::Future Later(ffi::ThreadPool pool, ffi::RunId, int32_t device, ffi::Buffer<ffi::F32> x,
                         ffi::ResultBuffer<ffi::F32> y) {
  ffi::CountDownPromise promise(x.element_count());
  ffi::Future future(promise);
  for (size_t at = 0; at < x.element_count(); at++) {
    auto task = [=, from = x.typed_data(), to = y->typed_data()]() mutable {
      to[at] = 2 * from[at] + device;
      promise.CountDown(std::isnan(from[at]) ? ffi::Error::InvalidArgument("a late NaN") : ffi::Error::Success());
    };
    if (at > 0) {
      pool.Schedule(std::move(task));
    } else {
      std::thread([task]() mutable {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        task();
      }).detach();
    }
  }
  return future;
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(later, Later,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Ctx<ffi::RunId>()
                                  .Ctx<ffi::DeviceOrdinal>()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::Buffer<ffi::F32>>());

static ffi::Error Scratch(ffi::ScratchAllocator scratch, ffi::ResultBufferR0<ffi::S32> remainder) {
  *remainder->typed_data() = reinterpret_cast<uintptr_t>(scratch.Allocate(1000, 256).value()) % 256;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(scratch, Scratch,
                              ffi::Ffi::Bind().Ctx<ffi::ScratchAllocator>().Ret<ffi::BufferR0<ffi::S32>>());

static ffi::Error OnStream(void *, ffi::ResultBufferR0<ffi::S32>) { return ffi::Error::Success(); }
XLA_FFI_DEFINE_HANDLER_SYMBOL(on_stream, OnStream,
                              ffi::Ffi::Bind().Ctx<ffi::PlatformStream<void *>>().Ret<ffi::BufferR0<ffi::S32>>());
