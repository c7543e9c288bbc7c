// Loads an artifact that was compiled with --triple wasm32-wasi --emit shared-lib. It has one entry, and static shapes.

const ARRAYS = {
  pred: Uint8Array, s8: Int8Array, s16: Int16Array, s32: Int32Array, s64: BigInt64Array,
  u8: Uint8Array, u16: Uint16Array, u32: Uint32Array, u64: BigUint64Array, f32: Float32Array, f64: Float64Array,
};
const ALIGNMENT = 64, PAGE_BYTES = 65536;

async function get(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot fetch ${url}: ${response.status}`);
  return response;
}

// Gives the typed arrays `args` and `results`, which lie in the model's memory, and a `run` that fills the results.
export async function loadModel(folder) {
  const { name, parameters, results } = await (await get(`${folder}/manifest.json`)).json();
  const { instance: { exports } } = await WebAssembly.instantiate(await (await get(`${folder}/lib${name}.wasm`)).arrayBuffer());

  // The module has no allocator, and leaves all memory from __heap_base on to its caller.
  let end = exports.__heap_base.value;
  const allocate = (bytes) => {
    const start = Math.ceil(end / ALIGNMENT) * ALIGNMENT;
    end = start + bytes;
    return start;
  };
  const ports = [...parameters, ...results].map(({ type, dims }) => {
    const Type = ARRAYS[type], length = dims.reduce((count, size) => count * size, 1);
    if (!Type) throw new Error(`JavaScript has no array of ${type}`);
    return { Type, length, address: allocate(length * Type.BYTES_PER_ELEMENT) };
  });
  const table = allocate(4 * ports.length), scratch = allocate(exports[`${name}_scratch_bytes`](0));
  exports.memory.grow(Math.max(0, Math.ceil((end - exports.memory.buffer.byteLength) / PAGE_BYTES)));

  const memory = exports.memory.buffer, arrays = ports.map(({ Type, length, address }) => new Type(memory, address, length));
  new Uint32Array(memory, table, ports.length).set(ports.map((port) => port.address));
  const run = () => {
    const status = exports[`${name}_run`](table, table + 4 * parameters.length, scratch, 0);
    if (status) throw new Error(`${name}_run returned ${status}`);
  };
  return { args: arrays.slice(0, parameters.length), results: arrays.slice(parameters.length), run };
}
