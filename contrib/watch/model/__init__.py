"""What `greenpipe status`, the page and the report know about a project. Every verdict in it is the planner's."""
