// The types with which the program that type-check.ts generates compares a release with today's build.

/** Compiles only if a `From` can be used as a `To`. */
export type Assignable<From extends To, To> = [From, To];

/** Compiles only if the union is empty, and otherwise has tsc name its members. */
export type None<Names extends never> = Names;

/** A class with private members is only ever assignable to itself, so classes are compared without them. */
export type Public<T> = { [Key in keyof T]: T[Key] };

/** The argument of every generic type. It has a field of its own, so that a lost use of the parameter shows. */
export interface Sample {
  kind: string;
  sample: true;
}

/** This is deep enough for Status.details.causes[].field behind an error's own field. */
type MaxDepth = 5;

/** The dotted path of every key. Assignability alone would miss the loss of an optional one. */
export type KeyPaths<T, Depth extends readonly unknown[] = []> = Depth["length"] extends MaxDepth
  ? never
  : T extends (...args: never) => unknown
    ? never
    : T extends readonly (infer Item)[]
      ? KeyPaths<Item, [...Depth, 0]>
      : T extends object
        ? { [Key in keyof T & string]-?: Key | `${Key}.${KeyPaths<T[Key], [...Depth, 0]>}` }[keyof T & string]
        : never;

/** The arguments of a function or a constructor. */
export type ArgumentsOf<T> = T extends (...args: infer Args) => unknown
  ? Args
  : T extends abstract new (...args: infer Args) => unknown
    ? Args
    : never;

/** Every position and key of a call's arguments. A function with fewer is still assignable, but refuses an old call. */
export type ArgumentPaths<T> = KeyPaths<{
  [Position in keyof ArgumentsOf<T> & `${number}`]: ArgumentsOf<T>[Position];
}>;

/** The methods that refuse arguments which they used to take. tsc by itself lets a method's parameters narrow. */
export type NarrowedMethods<Released, Current> = {
  [Key in keyof Released & keyof Current]-?: [ArgumentsOf<Released[Key]>] extends [never]
    ? never
    : [ArgumentsOf<Released[Key]>, ArgumentPaths<Released[Key]>] extends [
          ArgumentsOf<Current[Key]>,
          ArgumentPaths<Current[Key]>,
        ]
      ? never
      : Key;
}[keyof Released & keyof Current];
