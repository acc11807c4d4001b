import { describeStack, useStack, type Stack, type StackOptions, type Target } from '../../support/stack';

const ORMS = ['typeorm', 'prisma'];

/** MORE_ORMS=drizzle,kysely,pg adds those. */
export const ON_POSTGRES: Target[] = [...ORMS, ...(process.env.MORE_ORMS?.split(',') ?? [])].map((orm) => ({
  orm,
  dialect: 'postgres',
}));
export const ON_SERVERS: Target[] = [...ON_POSTGRES, ...ORMS.map((orm) => ({ orm, dialect: 'mariadb' as const }))];

export function describeOn(
  targets: Target[],
  title: string,
  options: Partial<StackOptions>,
  define: (stack: Stack, target: Target) => void,
): void {
  for (const target of targets) {
    describe(`${title}: ${describeStack({ ...target, ...options })}`, () =>
      define(useStack({ ...target, ...options }), target));
  }
}
