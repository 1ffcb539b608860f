// The part of Zod 3's interface that can describe a JSON answer. A type holds the JSON Schema that
// the model is shown and the function that judges its answer. Evaluates to `z` and the functions
// that `schema.rs` calls.

(() => {
  /** @typedef {Record<string, any>} Json */
  /** @typedef {Record<string, any>} Builder What users chain calls on. */
  /** @typedef {Record<string, Builder>} Shape */
  /** @typedef {string | {message?: string}} Message */
  /**
   * @typedef {object} Type
   * @property {Json} json
   * @property {(value: any, path: string) => any} parse Returns the value to record, or throws.
   * @property {(type: Type) => Builder} [methods] Those that only this kind of type has.
   * @property {OtherKeys} [others] Only for an object.
   */

  class Mismatch extends Error {}

  /** @type {WeakMap<Builder, Type>} */
  const types = new WeakMap();

  /** @type {(path: string, problem: string) => never} */
  const fail = (path, problem) => {
    throw new Mismatch(`${path}: ${problem}`);
  };

  /** @type {(methods: Builder, prefix: string) => Builder} */
  const namingWhatIsMissing = (methods, prefix) =>
    new Proxy(methods, {
      get(target, name) {
        if (typeof name === "symbol" || name in target) return Reflect.get(target, name);
        throw new Error(`${prefix}${name}() is not supported; remove it, or write JSON Schema`);
      },
    });

  /** @type {(type: Type) => Builder} */
  const build = (type) => {
    const builder = namingWhatIsMissing({ ...commonMethods(type), ...type.methods?.(type) }, ".");
    types.set(builder, type);
    return builder;
  };

  /** @type {(builder: Builder) => Type} */
  const typeOf = (builder) => {
    const type = types.get(builder);
    if (type) return type;
    throw new Error("Schema must be a valid Zod schema, such as z.object({ name: z.string() })");
  };

  /** @type {(type: Type, value: unknown) => {value: unknown} | undefined} */
  const attempt = (type, value) => {
    try {
      return { value: type.parse(value, "") };
    } catch (error) {
      if (!(error instanceof Mismatch)) throw error;
    }
  };

  /** @type {(json: Json, test: (value: any) => boolean, expected: string) => Type} */
  const basic = (json, test, expected) => ({
    json,
    parse: (value, path) => (test(value) ? value : fail(path, `expected ${expected}`)),
  });

  /** @type {(type: Type, json: Json, change: (value: any, path: string) => unknown) => Builder} */
  const followedBy = (type, json, change) =>
    build({
      ...type,
      json: { ...type.json, ...json },
      parse: (value, path) => change(type.parse(value, path), path),
    });

  /** @type {(type: Type, json: Json, test: (value: any) => unknown, expected: string) => Builder} */
  const narrowed = (type, json, test, expected) =>
    followedBy(type, json, (value, path) =>
      test(value) ? value : fail(path, `expected ${expected}`),
    );

  /** @type {(type: Type) => Builder} */
  const commonMethods = (type) => ({
    optional: () =>
      build({
        json: type.json,
        parse: (value, path) => (value === undefined ? value : type.parse(value, path)),
      }),
    nullable: () =>
      build({
        json: { anyOf: [type.json, { type: "null" }] },
        parse: (value, path) => (value === null ? value : type.parse(value, path)),
      }),
    nullish: () => build(type).nullable().optional(),
    default: (/** @type {unknown} */ fallback) =>
      build({
        json: { ...type.json, default: resolved(fallback) },
        parse: (value, path) => type.parse(value === undefined ? resolved(fallback) : value, path),
      }),
    catch: (/** @type {unknown} */ fallback) =>
      build({
        json: type.json,
        parse: (value) => (attempt(type, value) ?? { value: resolved(fallback) }).value,
      }),
    describe: (/** @type {string} */ description) =>
      build({ ...type, json: { ...type.json, description } }),
    refine: (/** @type {(value: unknown) => unknown} */ test, /** @type {Message} */ message) => {
      const problem = (typeof message === "string" ? message : message?.message) ?? "Invalid input";
      return followedBy(type, {}, (value, path) => (test(value) ? value : fail(path, problem)));
    },
    transform: (/** @type {(value: unknown) => unknown} */ change) =>
      followedBy(type, {}, (value) => change(value)),
    array: () => array(build(type)),
    or: (/** @type {Builder} */ other) => union([build(type), other]),
    readonly: () => build(type),
    brand: () => build(type),
  });

  /** @type {(value: unknown) => unknown} */
  const resolved = (value) => (typeof value === "function" ? value() : value);

  /** @type {(type: Type, least: string, most: string, unit: string) => Builder} */
  const lengthMethods = (type, least, most, unit) => {
    /** @type {Record<string, (n: number) => Builder>} */
    const { min, max } = {
      min: (n) => narrowed(type, { [least]: n }, (v) => v.length >= n, `at least ${n} ${unit}`),
      max: (n) => narrowed(type, { [most]: n }, (v) => v.length <= n, `at most ${n} ${unit}`),
    };
    return { min, max, length: (/** @type {number} */ n) => min(n).max(n), nonempty: () => min(1) };
  };

  const DATE = String.raw`\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])`;
  const TIME = String.raw`([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?`;

  /** @type {(type: Type) => Builder} */
  const stringMethods = (type) => {
    /** @type {(format: string, whole: string) => Builder} */
    const formatted = (format, whole) =>
      narrowed(type, { format }, (v) => RegExp(`^${whole}$`, "i").test(v), `the format ${format}`);
    /** @type {(regex: RegExp) => Builder} */
    const regex = (regex) =>
      narrowed(type, { pattern: regex.source }, (v) => v.search(regex) >= 0, `a match of ${regex}`);
    /** @type {(before: string, after: string) => (text: string) => Builder} */
    const holding = (before, after) => (text) =>
      regex(RegExp(before + text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&") + after));
    return {
      ...lengthMethods(type, "minLength", "maxLength", "character(s)"),
      regex,
      includes: holding("", ""),
      startsWith: holding("^", ""),
      endsWith: holding("", "$"),
      email: () => formatted("email", String.raw`[^\s@]+@[^\s@]+\.[a-z]{2,}`),
      url: () => formatted("uri", String.raw`[a-z][a-z\d+.-]*:\S.*`),
      uuid: () => formatted("uuid", String.raw`[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}`),
      date: () => formatted("date", DATE),
      time: () => formatted("time", TIME),
      datetime: ({ offset = false, local = false } = {}) => {
        const zone = `(Z${offset ? String.raw`|[+-]\d\d:?\d\d` : ""})${local ? "?" : ""}`;
        return formatted("date-time", `${DATE}T${TIME}${zone}`);
      },
      trim: () => followedBy(type, {}, (v) => v.trim()),
      toLowerCase: () => followedBy(type, {}, (v) => v.toLowerCase()),
      toUpperCase: () => followedBy(type, {}, (v) => v.toUpperCase()),
    };
  };

  /** @type {(type: Type) => Builder} */
  const numberMethods = (type) => {
    /** @type {Record<string, (n: number) => Builder>} */
    const { gte, lte, gt, lt, multipleOf } = {
      gte: (n) => narrowed(type, { minimum: n }, (v) => v >= n, `at least ${n}`),
      lte: (n) => narrowed(type, { maximum: n }, (v) => v <= n, `at most ${n}`),
      gt: (n) => narrowed(type, { exclusiveMinimum: n }, (v) => v > n, `more than ${n}`),
      lt: (n) => narrowed(type, { exclusiveMaximum: n }, (v) => v < n, `less than ${n}`),
      multipleOf: (n) => {
        // 0.3 / 0.1 is not quite 3 in floating point.
        const divides = (/** @type {number} */ v) => Math.abs(v / n - Math.round(v / n)) < 1e-9;
        return narrowed(type, { multipleOf: n }, divides, `a multiple of ${n}`);
      },
    };
    return {
      ...{ gte, lte, gt, lt, multipleOf, min: gte, max: lte, step: multipleOf },
      int: () => narrowed(type, { type: "integer" }, Number.isInteger, "an integer"),
      positive: () => gt(0),
      nonnegative: () => gte(0),
      negative: () => lt(0),
      nonpositive: () => lte(0),
      finite: () => build(type),
      safe: () => gte(Number.MIN_SAFE_INTEGER).lte(Number.MAX_SAFE_INTEGER),
    };
  };

  const STRING = {
    ...basic({ type: "string" }, (v) => typeof v === "string", "a string"),
    methods: stringMethods,
  };
  const NUMBER = {
    ...basic({ type: "number" }, Number.isFinite, "a number"),
    methods: numberMethods,
  };
  const BOOLEAN = basic({ type: "boolean" }, (v) => typeof v === "boolean", "true or false");
  const NULL = basic({ type: "null" }, (v) => v === null, "null");
  const ANY = basic({}, () => true, "anything");
  const ARRAY = basic({ type: "array" }, Array.isArray, "an array");
  const OBJECT = basic({ type: "object" }, (v) => v === Object(v) && !Array.isArray(v), "an object");

  /** @type {(type: Type, convert: (value: unknown) => unknown) => () => Builder} */
  const coerced = (type, convert) => () =>
    build({ ...type, parse: (value, path) => type.parse(convert(value), path) });

  /** @type {(value: unknown) => Builder} */
  const literal = (value) => {
    const json = value === null ? NULL.json : { type: typeof value, const: value };
    return build(basic(json, (v) => v === value, JSON.stringify(value)));
  };

  /** @type {(values: string[]) => Builder} */
  const oneOf = (values) => {
    const json = { type: "string", enum: values };
    return build(basic(json, (v) => values.includes(v), `one of ${values.join(", ")}`));
  };

  /** @type {(element: Builder) => Builder} */
  const array = (element) => {
    const item = typeOf(element);
    /** @type {Type} */
    const type = { ...ARRAY, methods: (t) => lengthMethods(t, "minItems", "maxItems", "item(s)") };
    return followedBy(type, { items: item.json }, (/** @type {unknown[]} */ values, path) =>
      values.map((value, index) => item.parse(value, `${path}/${index}`)),
    );
  };

  /** @type {(elements: Builder[]) => Builder} */
  const tuple = (elements) => {
    const items = elements.map(typeOf);
    const size = items.length;
    const json = { items: items.map((item) => item.json), minItems: size, maxItems: size };
    return followedBy(ARRAY, json, (values, path) =>
      values.length === size
        ? items.map((item, index) => item.parse(values[index], `${path}/${index}`))
        : fail(path, `expected ${size} item(s)`),
    );
  };

  /** @type {(options: Builder[]) => Builder} */
  const union = (options) => {
    const choices = options.map(typeOf);
    return build({
      json: { anyOf: choices.map((choice) => choice.json) },
      parse(value, path) {
        for (const choice of choices) {
          const fitted = attempt(choice, value);
          if (fitted) return fitted.value;
        }
        return fail(path, "fits none of the union's types");
      },
    });
  };

  /** @type {<A, B>(map: Record<string, A>, change: (value: A, key: string) => B) => Record<string, B>} */
  const mapValues = (map, change) =>
    Object.fromEntries(Object.entries(map).map(([key, value]) => [key, change(value, key)]));

  /** @type {(first: Builder, second?: Builder) => Builder} */
  const record = (first, second) => {
    const keys = second ? typeOf(first) : STRING;
    const values = typeOf(second ?? first);
    const names = keys.json === STRING.json ? {} : { propertyNames: keys.json };
    return followedBy(OBJECT, { additionalProperties: values.json, ...names }, (map, path) =>
      mapValues(map, (value, key) => {
        keys.parse(key, `${path}/${key}`);
        return values.parse(value, `${path}/${key}`);
      }),
    );
  };

  /** @typedef {"strip" | "strict" | Type} OtherKeys What becomes of keys that a shape lacks. */

  /** @type {(shape: Shape, others: OtherKeys, description?: string) => Builder} */
  const object = (shape, others, description) => {
    const fields = mapValues(shape, typeOf);
    const required = Object.keys(fields).filter((key) => mustBePresent(fields[key]));
    const json = {
      properties: mapValues(fields, (field) => field.json),
      required: required.length > 0 ? required : undefined,
      additionalProperties: typeof others === "string" ? false : others === ANY || others.json,
      description,
    };
    /** @type {Type} */
    const type = {
      ...OBJECT,
      others,
      methods: (self) => objectMethods(shape, others, self.json.description),
    };
    return followedBy(type, json, (map, path) => {
      const given = new Map(Object.entries(map));
      const result = mapValues(fields, (field, key) =>
        field.parse(given.get(key), `${path}/${key}`),
      );
      for (const [key, value] of given) {
        if (Object.hasOwn(fields, key) || others === "strip") continue;
        if (others === "strict") fail(path, `unexpected key "${key}"`);
        result[key] = others.parse(value, `${path}/${key}`);
      }
      return result;
    });
  };

  /** @type {(type: Type) => boolean} */
  const mustBePresent = (type) => {
    try {
      type.parse(undefined, "");
      return false;
    } catch {
      // A user's refinement may throw errors of its own on a missing value.
      return true;
    }
  };

  /** @type {(shape: Shape, others: OtherKeys, description?: string) => Builder} */
  const objectMethods = (shape, others, description) => {
    /** @typedef {Record<string, boolean>} Mask */
    /** @type {(changed: Shape) => Builder} */
    const reshaped = (changed) => object(changed, others, description);
    /** @type {(keep: (key: string) => boolean) => Builder} */
    const only = (keep) =>
      reshaped(Object.fromEntries(Object.entries(shape).filter(([key]) => keep(key))));
    return {
      shape,
      strip: () => object(shape, "strip", description),
      strict: () => object(shape, "strict", description),
      passthrough: () => object(shape, ANY, description),
      catchall: (/** @type {Builder} */ rest) => object(shape, typeOf(rest), description),
      extend: (/** @type {Shape} */ more) => reshaped({ ...shape, ...more }),
      merge: (/** @type {Builder} */ other) =>
        object({ ...shape, ...other.shape }, typeOf(other).others ?? others),
      pick: (/** @type {Mask} */ mask) => only((key) => mask[key]),
      omit: (/** @type {Mask} */ mask) => only((key) => !mask[key]),
      partial: (/** @type {Mask | undefined} */ mask) =>
        reshaped(mapValues(shape, (field, key) => (!mask || mask[key] ? field.optional() : field))),
    };
  };

  /** @type {Builder} */
  const z = {
    string: () => build(STRING),
    number: () => build(NUMBER),
    boolean: () => build(BOOLEAN),
    null: () => build(NULL),
    any: () => build(ANY),
    unknown: () => build(ANY),
    ...{ literal, enum: oneOf, array, tuple, record, union },
    discriminatedUnion: (/** @type {string} */ _key, /** @type {Builder[]} */ of) => union(of),
    object: (/** @type {Shape} */ shape) => object(shape, "strip"),
    strictObject: (/** @type {Shape} */ shape) => object(shape, "strict"),
    optional: (/** @type {Builder} */ inner) => inner.optional(),
    nullable: (/** @type {Builder} */ inner) => inner.nullable(),
    coerce: namingWhatIsMissing(
      {
        string: coerced(STRING, String),
        number: coerced(NUMBER, Number),
        boolean: coerced(BOOLEAN, Boolean),
      },
      "z.coerce.",
    ),
  };

  /** @type {(schema: Builder, answer: unknown) => string} */
  const check = (schema, answer) => JSON.stringify(typeOf(schema).parse(answer, "answer") ?? null);

  return {
    z: namingWhatIsMissing(z, "z."),
    jsonSchema: (/** @type {Builder} */ schema) => JSON.stringify(typeOf(schema).json),
    check,
    checkEach: (/** @type {Builder} */ schema, /** @type {unknown} */ answer) =>
      check(array(schema), answer),
  };
})();
