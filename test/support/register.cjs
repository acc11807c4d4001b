// Runs TypeScript straight from the checkout. The race tests start many processes, so output is
// cached by content and a warm process never loads the compiler.
const { createHash } = require('node:crypto');
const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');

const root = path.join(__dirname, '..', '..');
const cache = path.join(root, 'node_modules', '.cache', 'transpiled');
const build = process.env.LIBRARY_BUILD;
const manifest = require(path.join(build ?? root, 'package.json'));
const compilerVersion = require('typescript/package.json').version;
fs.mkdirSync(cache, { recursive: true });
process.setSourceMapsEnabled(true);

function transpile(source, fileName) {
  const legacy = !fileName.includes('.standard.');
  const compilerOptions = {
    target: 'ES2022',
    module: 'CommonJS',
    inlineSourceMap: true,
    experimentalDecorators: legacy,
    emitDecoratorMetadata: legacy,
    useDefineForClassFields: !legacy || fileName.startsWith(path.join(root, 'src')),
  };
  return require('typescript').transpileModule(source, { fileName, compilerOptions }).outputText;
}

require.extensions['.ts'] = (module, fileName) => {
  const source = fs.readFileSync(fileName, 'utf8');
  const digest = createHash('sha1').update([compilerVersion, fileName, source].join('\0')).digest('hex');
  const cached = path.join(cache, digest);
  if (!fs.existsSync(cached)) {
    fs.writeFileSync(`${cached}.${process.pid}`, transpile(source, fileName));
    fs.renameSync(`${cached}.${process.pid}`, cached);
  }
  module._compile(fs.readFileSync(cached, 'utf8'), fileName, 'commonjs');
};

// The package's own name leads to its source, or to the built package in the folder LIBRARY_BUILD.
// PEERS=oldest swaps in the oldest supported majors.
const aliases = new Map(
  Object.entries(manifest.exports)
    .filter(([, target]) => target.default)
    .map(([entry, target]) => [
      path.posix.join(manifest.name, entry),
      build
        ? path.join(build, target.default)
        : path.join(root, target.default.replace('dist', 'src').replace(/\.js$/, '.ts')),
    ]),
);
const oldest = process.env.PEERS === 'oldest' ? { typeorm: 'typeorm-0.3', ioredis: 'ioredis-5' } : {};
const resolve = Module._resolveFilename;
Module._resolveFilename = function (request, ...rest) {
  const target = aliases.get(request) ?? request.replace(/^(typeorm|ioredis)(?=$|\/)/, (name) => oldest[name] ?? name);
  return resolve.call(this, target, ...rest);
};
