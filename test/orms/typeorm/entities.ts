import { Column, Entity, ManyToOne, OneToMany, PrimaryGeneratedColumn, Tree, TreeChildren, TreeParent } from 'typeorm';

@Entity()
export class Author {
  @PrimaryGeneratedColumn() id!: number;
  @Column('text') name!: string;
  @OneToMany(() => Book, (book) => book.author, { lazy: true }) books!: Promise<Book[]>;
}

@Entity()
export class Book {
  @PrimaryGeneratedColumn() id!: number;
  @Column('text') title!: string;
  @ManyToOne(() => Author, (author) => author.books, { onDelete: 'CASCADE' }) author?: Author;
}

@Entity()
@Tree('closure-table')
export class Category {
  @PrimaryGeneratedColumn() id!: number;
  @Column('text') name!: string;
  @TreeParent() parent?: Category;
  @TreeChildren() children?: Category[];
}

export const entities = [Author, Book, Category];
