// As load_models.py, for onnxruntime-web on WebAssembly. NODE_PATH says where that is installed.
// A line may name external data files after the model, separated by tabs.
const fs = require("node:fs");
const path = require("node:path");
const ort = require("onnxruntime-web");

ort.env.wasm.numThreads = 1;
ort.env.logLevel = "fatal";

async function refusal([model, ...files]) {
  const read = (name) => ({ path: name, data: fs.readFileSync(path.join(model, "..", name)) });
  try {
    const options = { externalData: files.map(read), logSeverityLevel: 4 };
    await (await ort.InferenceSession.create(fs.readFileSync(model), options)).release();
    return null;
  } catch (error) {
    return String(error);
  }
}

(async () => {
  for (const line of fs.readFileSync(0, "utf8").split("\n").filter(Boolean)) {
    fs.writeSync(1, JSON.stringify(await refusal(line.split("\t"))) + "\n");
  }
})();
