export type Method = (this: unknown, ...args: unknown[]) => unknown;

interface MetadataApi {
  getOwnMetadataKeys?(target: object): unknown[];
  getOwnMetadata?(key: unknown, target: object): unknown;
  defineMetadata?(key: unknown, value: unknown, target: object): void;
}

/** Frameworks find routes and guards on the function itself, so its replacement must look the same. */
export function disguise(wrapper: Method, original: Method): Method {
  const { name, length } = original;
  Object.defineProperties(Object.assign(wrapper, original), { name: { value: name }, length: { value: length } });
  const metadata = Reflect as MetadataApi;
  for (const key of metadata.getOwnMetadataKeys?.(original) ?? []) {
    metadata.defineMetadata?.(key, metadata.getOwnMetadata?.(key, original), wrapper);
  }
  return wrapper;
}

/** Makes a decorator for both standards out of a function that wraps a method. */
export function methodDecorator(owner: string, wrap: (method: Method, name: string) => Method): unknown {
  return (target: unknown, context: unknown, descriptor?: PropertyDescriptor): unknown => {
    const standard = typeof context === 'object' ? (context as DecoratorContext | null) : undefined;
    const name = String(standard ? standard.name : context);
    const method: unknown = standard ? standard.kind === 'method' && target : descriptor?.value;
    if (typeof method !== 'function') {
      throw new TypeError(`${owner} decorates methods, and ${name} is not one. Write it as "async ${name}() {…}".`);
    }
    const wrapper = disguise(wrap(method as Method, name), method as Method);
    if (standard || !descriptor) return wrapper;
    descriptor.value = wrapper;
    return descriptor;
  };
}

/** `Class.method`, for messages and events. */
export function methodLabel(self: unknown, name: string): string {
  const owner = typeof self === 'function' ? self.name : (self as object | undefined)?.constructor?.name;
  return owner ? `${owner}.${name}` : name;
}
